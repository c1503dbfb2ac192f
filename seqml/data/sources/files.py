"""Folders, zips and tars behind one interface. Archives are read in place and never unpacked."""

import gzip
import hashlib
import io
import os
import sys
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from seqml.errors import InputError

ARCHIVE_ENDINGS = (".zip", ".tar.gz", ".tgz", ".tar")
IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
)  # fmt: skip
"""The last row cannot be decoded. It is listed so that such a photo is named, not passed over."""
TABLE_ENDINGS = (".npz", ".parquet")
TEXT_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
"""Such a table is a data set only where there are no images for it to label."""
MAX_FILE_BYTES = 256 * 2**20
_ZIP_UTF8_FLAG = 0x800
# A zip raises RuntimeError for a password or an unknown compression.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, or a folder if it has no `opener`. `parts` is its path inside `container`."""

    container: Path
    parts: tuple[str, ...]
    opener: Callable[[], Any] | None

    def __str__(self) -> str:
        return "/".join((str(self.container), *self.parts))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        assert self.opener is not None
        with reading(self), self.opener() as file:
            yield file

    def read(self) -> bytes:
        content = io.BytesIO()
        with self.open() as file:
            while block := file.read(2**18):
                content.write(block)
                if content.tell() > MAX_FILE_BYTES:
                    raise InputError(f"{self} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return content.getvalue()


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turns a failure to read into an error that names `what`."""
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {what}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def listing(paths: Sequence[Path]) -> Iterator[list[Entry]]:
    """Everything in `paths` but hidden files, in the order that is quickest to read."""
    with ExitStack() as stack:
        entries: list[Entry] = []
        for path in paths:
            with reading(path):
                entries += _entries(path, stack)
        yield entries


def stamp(paths: Iterable[Path]) -> str:
    """A hash of the names, sizes and times of everything in `paths`."""
    digest = hashlib.sha256()
    for path in paths:
        for file in _walk(path) if path.is_dir() else [path]:
            digest.update(os.fsencode(file.name if file is path else file.relative_to(path)))
            with suppress(OSError):  # A broken link is reported if it is read.
                if not file.is_dir():
                    status = file.stat()
                    digest.update(f":{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:".encode())
    return digest.hexdigest()


def dangling(paths: Iterable[Path]) -> tuple[str, ...]:
    """A line on each link that leads nowhere. It may have been a class, a split or a list."""
    links = (file for path in paths if path.is_dir() for file in _walk(path) if not os.path.exists(file))  # noqa: PTH110
    return tuple(f"The link {link} leads to {link.readlink()}, which does not exist." for link in links)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def _entries(path: Path, stack: ExitStack) -> Iterator[Entry]:
    found: Iterable[tuple[str, Callable[[], Any] | None]]
    if path.is_dir():
        found = (
            (file.relative_to(path).as_posix(), None if file.is_dir() else partial(file.open, "rb"))
            for file in _walk(path)
        )
    elif path.name.lower().endswith(ARCHIVE_ENDINGS):
        found = _members(path, stack)
    else:
        yield Entry(path.parent, (path.name,), partial(path.open, "rb"))
        return
    # An archive that was added to may hold a name twice; unpacking it keeps the last.
    for name, opener in dict(found).items():
        # macOS and Linux spell accents differently, and a class's split follows from its name.
        parts = tuple(p for p in unicodedata.normalize("NFC", name).split("/") if p not in ("", ".", ".."))
        if parts and not any(map(is_hidden, parts)):
            yield Entry(path, (*map(sys.intern, parts[:-1]), parts[-1]), opener)


def _members(path: Path, stack: ExitStack) -> Iterator[tuple[str, Callable[[], Any] | None]]:
    try:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            opener = archive.open
            for info in archive.infolist():
                name = _zip_name(info)
                yield name, None if name.endswith("/") else partial(opener, info)
        else:
            tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
            for member in tar:
                if member.isdir():
                    yield member.name, None
                else:
                    yield member.name, partial(_tar_file, tar, member)
            _check_end(tar)
    except (zipfile.BadZipFile, gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is not a whole archive: it is damaged, cut short, or another kind of file, "
            "such as a web page. Replace or remove it."
        ) from error


def _check_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a damaged header for the end. A whole tar ends in zeros, then gzip's checksum."""
    assert tar.fileobj is not None
    rest = tar.fileobj.read(2**24)
    if not rest or rest.strip(b"\0"):
        raise tarfile.ReadError


def _tar_file(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    if not (member.isfile() or member.islnk()):
        raise tarfile.TarError("it is a link or a device, not a file")
    try:
        return tar.extractfile(member)
    except KeyError:
        raise tarfile.TarError("it links to a file outside the archive") from None


def _zip_name(info: zipfile.ZipInfo) -> str:
    """The name that the file had on disk: macOS writes UTF-8 without saying so, Windows backslashes."""
    name = info.filename
    if not info.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, except those that lead back up."""
    above = (*above, folder.resolve())
    with reading(folder):
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    for child in children:
        path = folder / child.name
        if is_hidden(child.name):
            continue
        if not os.path.isdir(child):  # noqa: PTH112 (never raises, unlike Path.is_dir)
            yield path
        elif path.resolve() not in above:
            yield path
            yield from _walk(path, above)
