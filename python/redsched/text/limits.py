"""Limits on MLIR text. They refuse, with a located error, the inputs that would crash MLIR's parser or printer."""

from __future__ import annotations

import re

from redsched.dialect.diagnostics import Diagnostic, LocatedError

MAX_BYTES = 16 * 2**20
MAX_NESTING = 200
MAX_OPS = 200_000
_MAX_EXPANDED = 16 * MAX_BYTES  # with every alias written out
_TOKENS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|->|>=|[(\[{<>}\])]|[#!][\w$.]+(?:\s*=)?|affine_\w+|%[\w$.:-]+\s*=')
_BARE_OP = re.compile(r'"\w*\.?"\s*\(\s*[%)]')
_LONG_MAP = re.compile(rf"\s*<(?:(?:->|>=|[^>]){{16384}}|(?:->|>=|[^>])*?(?:-\s*){{{MAX_NESTING}}})")
_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|.)")


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise LocatedError([Diagnostic(name, 0, 0, f"this is larger than the limit of {MAX_BYTES >> 20} MiB")])


def check_text(text: str, name: str) -> None:
    depth = ops = added = 0
    aliases: dict[str, tuple[int, int]] = {}  # how deep and how long each is, written out
    defining, start = "", 0
    for token in _TOKENS.finditer(text):
        word, deepest = token[0], 0
        if word[0] in "#!" and word[-1] == "=" and not depth:
            defining, start = word[:-1].strip(), token.end() + added
            aliases[defining] = 0, 0
        elif word in aliases:
            deepest, added = aliases[word][0], added + aliases[word][1]
        elif word[0] == "%":
            defining, ops = "", ops + 1
        elif word == "{" and defining and not depth and text[token.start() - 2] != "=":
            defining = ""  # an op's region
        depth = max(0, depth + (word in "([{<") - (word in ")]}>"))
        if defining:
            aliases[defining] = max(aliases[defining][0], depth + deepest), token.end() + added - start
        cause = _flaw(text, token)
        if depth + deepest > MAX_NESTING:
            cause = f"brackets nest deeper than {MAX_NESTING} levels"
        elif ops > MAX_OPS:
            cause = f"there are more than {MAX_OPS} operations"
        elif added > _MAX_EXPANDED:
            cause = f"with its aliases written out, this is larger than {_MAX_EXPANDED >> 20} MiB"
        if cause:
            raise LocatedError([Diagnostic(name, text.count("\n", 0, token.start()) + 1, 0, cause)])


def _flaw(text: str, token: re.Match[str]) -> str | None:
    word = token[0]
    if word[0] == '"':
        if _BARE_OP.match(text, token.start()):  # MLIR aborts if that names a dialect
            return f"{word} is not an op; names are written dialect.op"
        if "\\" in word and not _is_utf8(word):
            return "this string is not UTF-8 text"
    elif word[0] == "#" and len(word) > 7 and word[1:].isdigit():
        return f"no op has a result {word}"
    elif word.startswith("affine_") and _LONG_MAP.match(text, token.end()):
        return "this affine expression is too long"
    return None


def _is_utf8(literal: str) -> bool:
    data = _ESCAPE.sub(lambda escape: bytes.fromhex((escape[1] or b"20").decode()), literal.encode(errors="replace"))
    return data.decode(errors="ignore").encode() == data
