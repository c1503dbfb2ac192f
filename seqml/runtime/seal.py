"""Whether this copy of the package was edited since its revisions were checked against its numbers.

The file `seal.txt` holds the hash of the code that passed that check. Comments and docstrings do not count.
"""

import hashlib
import json
import tokenize
from collections.abc import Callable
from functools import cache
from pathlib import Path

SEAL = Path(__file__).parents[1] / "seal.txt"
_BREAKS = (tokenize.ENCODING, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


@cache
def edits() -> str | None:
    """None for the code as it was shipped, and otherwise a hash that tells one edit from another."""
    logic, *text = SEAL.read_text().split()
    if [_hash(SEAL.parent, Path.read_bytes)] == text:  # This takes a hundredth of the time.
        return None
    return None if (now := logic_hash(SEAL.parent)) == logic else now


def seal() -> None:
    SEAL.write_text(f"{logic_hash(SEAL.parent)}\n{_hash(SEAL.parent, Path.read_bytes)}\n")


def logic_hash(package: Path) -> str:
    return _hash(package, _logic)


def _hash(package: Path, read: Callable[[Path], object]) -> str:
    """Editors leave files such as .ipynb_checkpoints/trial-checkpoint.py, which are no modules."""
    sources = {
        name: read(path)
        for path in package.rglob("*.py")
        if (name := path.relative_to(package).with_suffix("").as_posix()).replace("/", "_").isidentifier()
    }
    return hashlib.sha256(json.dumps(sources, sort_keys=True, default=bytes.hex).encode()).hexdigest()[:16]


def _logic(path: Path) -> list[str]:
    """The lines of code. Neither syntax trees nor tokens are the same in every release of Python."""
    lines = path.read_text("utf-8-sig").split("\n")
    with path.open("rb") as file:
        tokens = [token for token in tokenize.tokenize(file.readline) if token.type != tokenize.NL]
    for comment in (token for token in tokens if token.type == tokenize.COMMENT):
        lines[comment.start[0] - 1] = lines[comment.start[0] - 1][: comment.start[1]]
    code = [token for token in tokens if token.type != tokenize.COMMENT]
    for before, token, after in zip(code, code[1:], code[2:], strict=False):
        if token.type == tokenize.STRING and before.type in _BREAKS and after.type == tokenize.NEWLINE:
            for number in range(token.start[0] - 1, token.end[0]):
                lines[number] = ""
    return [line.rstrip() for line in lines if line.strip()]
