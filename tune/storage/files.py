"""How the store reads and writes: whole files, a format version, and errors that name the path."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from seqml.errors import InputError
from seqml.memory_map import read_mapped
from seqml.runtime.state import Bytes

FORMAT = 1
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
"""What comes of using a record of the wrong shape."""

_DIGEST_BYTES = 32
_LONGEST_HEADER = 10**6


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. What was finished is kept: "
            "make room or choose another --out, then run the same command again."
        ) from None


def write(path: Path, *pieces: Bytes, durable: bool = True) -> None:
    """Write a file atomically.

    Readers see the old file or the new one, never a part. If `durable`, that holds after a power cut.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        write_in_place(partial, *pieces, durable=durable)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_in_place(path: Path, *pieces: Bytes, durable: bool = True) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def encode(record: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **record}).encode() + b"\n"


def checksum(record: dict[str, Any]) -> str:
    """Hash a record's content, so that a tool may indent the file or change its line ends."""
    said = {key: value for key, value in record.items() if key not in ("format", "checksum")}
    return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:32]


def encode_checked(record: dict[str, Any]) -> bytes:
    return encode(record | {"checksum": checksum(record)})


def read_checked(
    path: Path, migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> dict[str, Any] | None:
    """Read what `encode_checked` made, and migrate it. The checksum is that of what was written."""
    if (written := read(path)) is None:
        return None
    try:
        record = migrate(written)
    except MALFORMED:
        return None
    return record if record.get("checksum") == checksum(written) else None


def digest(name: str, content: Bytes) -> str:
    """Return the SHA-256 of a file's content. JSON may have the line ends that git gives it on Windows."""
    if name.endswith(".json"):
        content = bytes(content).replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()


def read_bytes(path: Path) -> bytes | None:
    """Return a file's content, or None if it is absent."""
    return None if (content := view(path)) is None else bytes(content)


def view(path: Path) -> memoryview | None:
    """Return the same without a copy, for a file that may be as large as a model."""
    try:
        return read_mapped(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None


def read(path: Path) -> dict[str, Any] | None:
    """Read what `encode` made, or return None if the file is absent or damaged."""
    content = read_bytes(path)
    try:
        record = json.loads(content or b"")
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    if record["format"] > FORMAT:
        raise InputError(
            f"{path} has store format {record['format']}, and this seqml reads formats up to {FORMAT}. "
            "Upgrade seqml, or choose another --out."
        )
    return record


def encode_binary(header: dict[str, Any], *body: Bytes) -> list[Bytes]:
    """Return the pieces of a file: a line of JSON, the body, and the SHA-256 of both."""
    pieces, checksum = [encode(header), *body], hashlib.sha256()
    for piece in pieces:
        checksum.update(piece)
    return [*pieces, checksum.digest()]


def read_binary(path: Path) -> tuple[dict[str, Any], memoryview]:
    """Return what `encode_binary` was given for this file. A ValueError or an OSError says why not."""
    whole = read_mapped(path)
    content = whole[:-_DIGEST_BYTES]
    if hashlib.sha256(content).digest() != whole[-_DIGEST_BYTES:]:
        raise ValueError("it is damaged")
    line = bytes(content[:_LONGEST_HEADER]).partition(b"\n")[0]
    header, body = json.loads(line), content[len(line) + 1 :]
    if header.pop("format") != FORMAT:
        raise ValueError("it has another format")
    return header, body


def header(path: Path) -> dict[str, Any]:
    """Read the header of a file of `encode_binary` without checking it. It is empty if there is none."""
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        return dict(json.loads(file.readline(_LONGEST_HEADER)))
    return {}


def numbered(parent: Path) -> list[Path]:
    """List parent/1, parent/2 and so on."""
    return sorted((path for path in parent.glob("*") if path.name.isdecimal()), key=lambda p: int(p.name))


def next_folder(parent: Path) -> Path:
    """Make the next numbered folder. The caller holds the lock on `parent`."""
    folder = parent / str(max((int(path.name) for path in numbered(parent)), default=0) + 1)
    folder.mkdir(parents=True)
    return folder


def try_lock(folder: Path) -> BaseFileLock | None:
    """Lock the folder, or return None.

    The system releases the lock when its holder ends, however that happens.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
    return lock


def is_locked(folder: Path) -> bool:
    """Test the lock.

    Call this only under the store's exclusive lock, or a sweep that is starting could take us for its twin.
    """
    if lock := try_lock(folder):
        lock.release()
    return lock is None
