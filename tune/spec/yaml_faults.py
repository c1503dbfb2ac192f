"""Where a fault in YAML begins, and what it is in plain words. The parser often notices it lines later."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, StringMark, YAMLError
from ruamel.yaml.tokens import ScalarToken

BRACKETS = {"[": "]", "{": "}"}
NO_COLON = "a key needs a colon and a space before its value, as in `depth: 1`"
NO_QUOTE = "the quote that opens here is not closed"
INDENTATION = "this line is not indented like the other keys or items of its section"
QUOTE_IT = "put the value in quotes"

BEGUN_EARLIER = {"could not find expected ':'": NO_COLON, "while scanning a quoted scalar": NO_QUOTE}
"""By the parser's words, the faults that begin at its context's mark."""
PLAIN_WORDS = {
    "'\\t'": "YAML does not allow a tab here: use spaces",
    "mapping values are not allowed": f"give each key a line of its own, or {QUOTE_IT}",
    "sequence entries are not allowed": "a list needs brackets, or a line of its own for each `- item`",
    "expected <block end>, but found '<scalar>'": f"text follows a value: remove it, or {QUOTE_IT}",
    "expected <block end>, but found ']'": "this ] closes nothing",
    "expected <block end>, but found '}'": "this } closes nothing",
    "expected <block end>, but found ','": "put a list in brackets, as in [1, 2]",
    "expected <block end>": INDENTATION,
    "expected '<document start>'": INDENTATION,
    "expected ','": "a comma is missing between two items",
    "expected the node content": "a value is missing here",
    "cannot start any token": f"a value cannot begin with that character: {QUOTE_IT}",
    "undefined alias": f"a value that begins with * repeats an earlier &name. If it is text, {QUOTE_IT}",
    "while scanning a double-quoted": "a backslash needs single quotes around its value",
}


def explain(error: MarkedYAMLError) -> tuple[int, str]:
    """Return the line where the fault begins, counted from 0, and what is wrong there."""
    mark, said = error.problem_mark, ", ".join(filter(None, [error.context, error.problem]))
    if isinstance(error, DuplicateKeyError):
        key = error.problem.partition(" with value")[0].removeprefix("found duplicate key ")
        return mark.line, f"the key {key} is repeated"
    faults = [(error.context_mark.line, plain) for words, plain in BEGUN_EARLIER.items() if words in said]
    faults += _faults_before(mark)
    faults.append((mark.line, next((plain for words, plain in PLAIN_WORDS.items() if words in said), said)))
    line, problem = min(faults, key=lambda fault: fault[0])
    if "\xa0" in mark.buffer:
        problem += ". The text holds a no-break space (U+00A0), which YAML does not take for a space"
    return line, problem


def _faults_before(mark: StringMark) -> Iterator[tuple[int, str]]:
    """Yield each value that runs on into the next lines, and then a bracket that is left open."""
    text, opened, previous_line = mark.buffer.rstrip("\0"), list[Any](), -1
    for token in _tokens_before(text, mark):
        first, last = token.start_mark.line, token.end_mark.line
        if token.id in BRACKETS:
            opened.append(token)
        elif token.id in BRACKETS.values():
            del opened[-1:]
        elif isinstance(token, ScalarToken) and first < last:
            if token.style in ("'", '"'):
                yield first, NO_QUOTE
            elif token.plain and not opened and last == mark.line:
                yield (first, NO_COLON) if first > previous_line else (last, INDENTATION)
        if token.end_mark.index > token.start_mark.index:
            previous_line = last
    if unclosed := [token for token in opened if text.count(token.id) > text.count(BRACKETS[token.id])]:
        yield unclosed[-1].start_mark.line, f"the {unclosed[-1].id} that opens here is not closed"


def _tokens_before(text: str, mark: StringMark) -> Iterator[Any]:
    tokens = YAML(typ="safe", pure=True).scan(text)
    with suppress(YAMLError, ValueError):
        yield from takewhile(lambda token: token.start_mark.index < mark.index, tokens)
