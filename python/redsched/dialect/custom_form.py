"""The custom form of `red` ops, and its translation into the generic form that MLIR's parser reads.

IRDL cannot give an op a syntax, so the custom form exists only as text. It follows from an op's definition:

    %results = red.name %operands attribute = value flag {other attributes} : operand types -> result types

A type that the definition fixes is left out, an enumeration is a bare word, and an array of integers is `[1, 2]`.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from redsched.dialect.definition import OPS
from redsched.dialect.diagnostics import Diagnostic, LocatedError
from redsched.dialect.ops.record import ATTRIBUTE_KINDS, CONSTRAINTS, Kind, OpDefinition
from redsched.dialect.verifier import suggest

STRING = r'"(?:[^"\\\n]|\\.)*"'
VALUE = r"%[\w$.-]+"
WORD = r"[A-Za-z_][\w$.]*"
_BLANK = r"(?:\s|//[^\n]*)*+"
_SKIP = re.compile(_BLANK)
_OP_NAME = re.compile(rf"{STRING}|//[^\n]*|(?P<before>[=,]{_BLANK})?(?<![\w$.#!@%^-])(?P<name>red\.\w+)(?![\w$.])")
_USE = rf"{VALUE}(?:#\d+)?"
# A list of values that an equals sign follows holds the results of the next op.
_DEFINITION = rf"{VALUE}(?:\s*:\s*\d+)?"
_NEXT_RESULTS = rf"{_DEFINITION}(?:{_BLANK},{_BLANK}{_DEFINITION})*{_BLANK}="
_ATOM = rf"{STRING}|@(?:{WORD}|{STRING})(?:::@(?:{WORD}|{STRING}))*|[#!]?{WORD}|-?\d[\w.]*"
_BRACKETS = re.compile(rf"{STRING}|//[^\n]*|->|>=|[(\[{{<>}}\])]")


class Piece(NamedTuple):
    """Some text, and the offset in the source that it stands for."""

    text: str
    offset: int


class Malformed(Exception):
    """The text at `offset` does not fit the op's form."""

    def __init__(self, offset: int, message: str) -> None:
        self.offset, self.message = offset, message


class Cursor:
    """A position in MLIR text. Each method that reads skips blanks and comments first."""

    def __init__(self, text: str, position: int) -> None:
        self.text, self.position = text, position

    @property
    def next(self) -> int:
        """The offset of the next token."""
        skipped = _SKIP.match(self.text, self.position)
        return skipped.end() if skipped else self.position

    def peek(self, pattern: str) -> Piece | None:
        """Returns the next text if it matches `pattern`, without moving."""
        match = re.compile(pattern).match(self.text, self.next)
        return Piece(match[0], match.start()) if match else None

    def take(self, pattern: str) -> Piece | None:
        """Returns the next text and moves past it, if it matches `pattern`."""
        if piece := self.peek(pattern):
            self.position = piece.offset + len(piece.text)
        return piece

    def expect(self, pattern: str, what: str) -> Piece:
        """As `take`, but any other text is an error that asks for `what`."""
        if piece := self.take(pattern):
            return piece
        is_on_this_line = "\n" not in self.text[self.position : self.next]
        raise Malformed(self.next if is_on_this_line else self.position, f"expected {what}")

    def term(self, what: str) -> Piece:
        """Reads a type or an attribute: a name with its angle brackets, a literal, or something in brackets."""
        first = self.expect(rf"[\[{{]|(?:{_ATOM})<?", what)
        depth = int(first.text[-1] in "[{<")
        while depth:
            bracket = _BRACKETS.search(self.text, self.position)
            if bracket is None:
                raise Malformed(first.offset, "a bracket here is never closed")
            depth += (bracket[0] in ("(", "[", "{", "<")) - (bracket[0] in (")", "]", "}", ">"))
            self.position = bracket.end()
        return Piece(self.text[first.offset : self.position], first.offset)

    def separated(self, read: Callable[[], Piece]) -> list[Piece]:
        """Reads one or more items with commas between them."""
        items = [read()]
        while self.take(","):
            items.append(read())
        return items

    def operands(self) -> list[Piece]:
        """Reads the operands of an op, of which there may be none."""
        if self.peek(_NEXT_RESULTS) or not self.peek(_USE):
            return []
        return self.separated(lambda: self.expect(_USE, "an operand"))

    def types(self) -> list[Piece]:
        """Reads a list of types, which may stand in parentheses."""
        is_enclosed = self.take(r"\(")
        types = [] if is_enclosed and self.peek(r"\)") else self.separated(lambda: self.term("a type"))
        if is_enclosed:
            self.expect(r"\)", "')'")
        return types


def base_of(kind: Kind) -> str:
    """Returns the builtin attribute that holds a kind, as in "unit" or "dense_array", or "enumeration"."""
    return ATTRIBUTE_KINDS[kind].base if isinstance(kind, str) else "enumeration"


def implied_types(group: Mapping[str, str], count: int) -> list[str | None]:
    """Returns, for each of `count` operands or results, the type that the definition fixes, or else None."""
    entries = [(" " in text, fixed_type(text.rpartition(" ")[2])) for text in group.values()]
    varying = [index for index, (varies, _) in enumerate(entries) if varies]
    types = [fixed for _, fixed in entries]
    if not varying:
        return types if count == len(types) else [None] * count
    before, middle, after = types[: varying[0]], set(types[varying[0] : varying[-1] + 1]), types[varying[-1] + 1 :]
    if len(middle) > 1 or count < len(before) + len(after):
        return [None] * count
    return [*before, *list(middle) * (count - len(before) - len(after)), *after]


def result_count(op: OpDefinition, written: int) -> int:
    """Returns how many results an op has, for which `written` result types are given."""
    return written if any(" " in text for text in op.results.values()) else max(written, len(op.results))


class Translation:
    """MLIR text with its custom `red` ops in generic form, which remembers where each part came from."""

    def __init__(self, text: str, name: str) -> None:
        # MLIR counts columns in bytes, so the work is done on text with one character for each byte.
        self._source, self._name = text.encode().decode("latin-1"), name
        self._pieces: list[Piece] = []
        copied = position = 0
        while found := _OP_NAME.search(self._source, position):
            cursor = Cursor(self._source, found.end())
            try:
                if _is_op(found, cursor):
                    self._pieces.append(Piece(self._source[copied : found.start("name")], copied))
                    self._pieces += _generic_op(Piece(found["name"], found.start("name")), cursor)
                    copied = cursor.position
            except Malformed as error:
                place = _place(_line_starts(self._source), error.offset)
                raise LocatedError([Diagnostic(name, *place, error.message)]) from None
            position = cursor.position
        self.has_custom_ops, self.text = bool(self._pieces), text
        if self.has_custom_ops:
            self._pieces.append(Piece(self._source[copied:], copied))
            generic = "".join(piece.text for piece in self._pieces)
            self.text = generic.encode("latin-1").decode()
            self._starts = [0]
            for piece in self._pieces[:-1]:
                self._starts.append(self._starts[-1] + len(piece.text))
            self._lines, self._source_lines = _line_starts(generic), _line_starts(self._source)

    def source_place(self, line: int, column: int) -> tuple[int, int]:
        """Returns the line and column in the text as given, of a line and column in the translation."""
        offset = self._lines[min(line, len(self._lines)) - 1] + column - 1
        index = bisect.bisect_right(self._starts, offset) - 1
        piece = self._pieces[index]
        is_copy = self._source.startswith(piece.text, piece.offset)
        return _place(self._source_lines, piece.offset + (offset - self._starts[index]) * is_copy)


def fixed_type(constraint: str) -> str | None:
    """Returns the one type that a constraint allows, or None if it allows several."""
    found = re.fullmatch(r"irdl\.is (.+)|irdl\.base @red::@(\w+)", CONSTRAINTS[constraint])
    return (found[1] or f"!red.{found[2]}") if found else None


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def _place(line_starts: list[int], offset: int) -> tuple[int, int]:
    line = bisect.bisect_right(line_starts, offset)
    return line, offset - line_starts[line - 1] + 1


def _is_op(found: re.Match[str], cursor: Cursor) -> bool:
    """Whether a match names an op. Attributes, such as `red.name` in a dictionary, have the same prefix."""
    name, before = found["name"], (found["before"] or " ")[0]
    if name is None or before == "," or (before != "=" and cursor.peek("[=,]")):
        return False
    if name not in OPS and before == "=":
        raise Malformed(found.start("name"), f"there is no op '{name}'; {suggest(name, OPS)}")
    return name in OPS


def _generic_op(name: Piece, cursor: Cursor) -> list[Piece]:
    """Reads what follows an op's name, and returns the op in generic form."""
    op = OPS[name.text]
    operands, attributes = cursor.operands(), _attributes(name.text, cursor)
    at = cursor.next if cursor.peek(":|->") else name.offset
    inputs = cursor.types() if cursor.take(":") else []
    outputs = cursor.types() if cursor.take("->") else []
    inputs = _all_types(inputs, implied_types(op.operands, len(operands)), at, "operand type(s) after ':'")
    implied = implied_types(op.results, result_count(op, len(outputs)))
    outputs = _all_types(outputs, implied, at, "result type(s) after '->'")

    def enclosed(opening: str, items: list[list[Piece]], closing: str) -> list[Piece]:
        separated = [piece for item in items for piece in (Piece(", ", item[0].offset), *item)][1:]
        return [Piece(opening, name.offset), *separated, Piece(closing, name.offset)]

    return [
        *enclosed(f'"{name.text}"(', [[each] for each in operands], ")"),
        *enclosed(" {", attributes, "}"),
        *enclosed(" : (", [[each] for each in inputs], ")"),
        *enclosed(" -> (", [[each] for each in outputs], ")"),
    ]


def _attributes(op_name: str, cursor: Cursor) -> list[list[Piece]]:
    """Reads an op's attributes, and returns each as an entry of a dictionary."""
    known = OPS[op_name].required | OPS[op_name].optional
    entries = []
    while word := cursor.peek(WORD):
        if word.text not in known:
            is_on_this_line = "\n" not in cursor.text[cursor.position : word.offset]
            begins_next_op = "." in word.text or word.text in ("loc", "return", "module", "call")
            if not begins_next_op and (is_on_this_line or cursor.peek(rf"{WORD}\s*=")):
                raise Malformed(word.offset, f"'{op_name}' has no attribute '{word.text}'; {suggest(word.text, known)}")
            break
        cursor.take(WORD)
        base = base_of(known[word.text])
        if base == "unit":
            entries.append([word])
            continue
        equals = cursor.expect("=", f"'=' and a value after '{word.text}'")
        value = cursor.term(f"a value for '{word.text}'")
        if base == "enumeration" and re.fullmatch(WORD, value.text):
            entries.append([word, equals, Piece(f'"{value.text}"', value.offset)])
        elif base == "dense_array" and value.text[0] == "[":
            items, end = Piece(value.text[1:-1], value.offset + 1), value.offset + len(value.text) - 1
            opening = "array<i64" if _SKIP.fullmatch(items.text) else "array<i64:"
            entries.append([word, equals, Piece(opening, value.offset), items, Piece(">", end)])
        else:
            entries.append([word, equals, value])
    if cursor.peek(r"\{(?!-#)"):
        others = cursor.term("attributes")
        if not _SKIP.fullmatch(others.text[1:-1]):
            entries.append([Piece(others.text[1:-1], others.offset + 1)])
    return entries


def _all_types(written: list[Piece], implied: list[str | None], offset: int, what: str) -> list[Piece]:
    """Returns the written types with the implied ones among them. Writing all of them is allowed too."""
    if len(written) == len(implied):
        return written
    if len(written) != implied.count(None):
        raise Malformed(offset, f"expected {implied.count(None)} {what}, but there are {len(written)}")
    remaining = iter(written)
    return [Piece(fixed, offset) if fixed else next(remaining) for fixed in implied]
