"""Making printed IR readable: `red` ops in the custom form of `custom_form.py`, and values with names."""

from __future__ import annotations

import itertools
import re

from redsched.dialect.custom_form import STRING, VALUE, WORD, Cursor, Malformed, base_of, implied_types, result_count
from redsched.dialect.definition import OPS
from redsched.dialect.ops.record import Kind

_GENERIC_OP = re.compile(r'^( *(?:%[^"=\n]+= )?)"(red\.\w+)"\((.*)', re.MULTILINE)
_FUNCTION = re.compile(r"^( *)func\.func .*\{\n(?:\1[ ^].*\n)*", re.MULTILINE)
_NAMED_ARGUMENT = re.compile(rf'(%arg\d+): (?:{STRING}|[^%"])*?\bred\.name = ({STRING})')
_VALUE_OR_STRING = re.compile(rf"{STRING}|({VALUE})(#\d+|:\d+(?= = ))?")


def to_pretty(text: str) -> str:
    """Takes IR as MLIR prints it, and returns the same IR with custom `red` ops and named values."""
    return _FUNCTION.sub(_with_names, _GENERIC_OP.sub(_custom_op, text))


def _custom_op(line: re.Match[str]) -> str:
    """Returns a line that holds a generic op, in custom form. One that does not fit that form is left as it is."""
    results, name, rest = line.groups()
    op, cursor = OPS[name], Cursor(rest, 0)
    try:
        operands = [each.text for each in cursor.operands()]
        cursor.expect(r"\)", "')'")
        entries = _entries(cursor) if cursor.take(r"\{") else {}
        cursor.expect(":", "':'")
        inputs = [each.text for each in cursor.types()]
        cursor.expect("->", "'->'")
        outputs = [each.text for each in cursor.types()]
    except Malformed:
        return line[0]
    words = [results + name, ", ".join(operands)]
    for key, kind in (op.required | op.optional).items():
        if key in entries and (custom := _custom_attribute(key, entries[key], kind)):
            words.append(custom)
            del entries[key]
    if entries:
        words.append("{" + ", ".join(f"{key} = {value}" if value else key for key, value in entries.items()) + "}")
    written = _needed(outputs, implied_types(op.results, len(outputs)))
    outputs = written if result_count(op, len(written)) == len(outputs) else outputs
    for mark, types in ((":", _needed(inputs, implied_types(op.operands, len(inputs)))), ("->", outputs)):
        words.append(f"{mark} {', '.join(types)}" if types else "")
    return " ".join(filter(None, words)) + rest[cursor.position :]


def _entries(cursor: Cursor) -> dict[str, str]:
    """Reads the rest of an attribute dictionary. The value of a unit attribute is ""."""
    entries = {}
    while not cursor.take(r"\}"):
        key = cursor.expect(f"{WORD}|{STRING}", "an attribute").text
        entries[key] = cursor.term("a value").text if cursor.take("=") else ""
        if cursor.take(":"):
            entries[key] += f" : {cursor.term('a type').text}"
        cursor.take(",")
    return entries


def _custom_attribute(name: str, value: str, kind: Kind) -> str | None:
    """Returns an attribute in custom form, or None if it must stay in the dictionary."""
    base = base_of(kind)
    if base == "unit" or not value:
        return name if base == "unit" and not value else None
    if base == "enumeration" and re.fullmatch(f'"{WORD}"', value):
        return f"{name} = {value[1:-1]}"
    if base == "dense_array":
        items = re.fullmatch(r"array<i64(?:: (.*))?>", value)
        return f"{name} = [{items[1] or ''}]" if items else None
    value = re.sub(r"^(-?\d+) : i64$", r"\1", value)
    return f"{name} = {value}" if Cursor(value, 0).term("a value").text == value else None


def _needed(types: list[str], implied: list[str | None]) -> list[str]:
    """Returns the types that the op's definition does not imply."""
    if any(fixed not in (None, each) for each, fixed in zip(types, implied)):
        return types
    return [each for each, fixed in zip(types, implied) if fixed is None]


def _with_names(function: re.Match[str]) -> str:
    """Returns a function whose arguments have their `red.name`, and whose numbered values are named for their ops."""
    text, indent = function[0], function[1] + "  "
    taken, names = set(re.findall(VALUE, text)), dict[str, str]()
    counters: dict[str, itertools.count[int]] = {}

    def fresh(hint: str) -> str:
        name = stem = "%" + re.sub(r"\W|^(?=\d|$)", "_", hint, flags=re.ASCII)
        while name in taken:
            name = f"{stem}_{next(counters.setdefault(stem, itertools.count(1)))}"
        taken.add(name)
        return name

    for argument, quoted in _NAMED_ARGUMENT.findall(text.partition("\n")[0]):
        names[argument] = argument if quoted[1:-1] == argument[1:] else fresh(quoted[1:-1])
    for value, count, op, rest in re.findall(rf'^{indent}(%\d+)(?::(\d+))? = "?([\w.]+)(.*)', text, re.MULTILINE):
        results = list(OPS[op].results) if op in OPS else []
        if count and len(results) == int(count):
            parts = [fresh(result) for result in results]
            names |= {f"{value}#{index}": part for index, part in enumerate(parts)}
            names[f"{value}:{count}"] = ", ".join(parts)
        else:
            names[value] = fresh(_hint(op, rest))

    def renamed(token: re.Match[str]) -> str:
        if token[0] in names or token[1] not in names:
            return names.get(token[0], token[0])
        return names[token[1]] + token[2]

    return _VALUE_OR_STRING.sub(renamed, text)


def _hint(op: str, rest: str) -> str:
    """Returns a name for an op's result: the value of its enumeration, such as a reduction's kind, or its own name."""
    for key, kind in OPS[op].required.items() if op in OPS else ():
        if base_of(kind) == "enumeration" and (found := re.search(rf" {key} = ({WORD})", rest)):
            return found[1]
    return op.rpartition(".")[2]
