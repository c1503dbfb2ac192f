"""A TensorBoard event file, which is open only while points are added to it."""

import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from seqml.runtime.curve_points import PLACE, Point, scalars
from tune.records.wording import valid_utf8

LIBRARY = "tensorboardX"
PREFIX = "events.out.tfevents."


class EventFile:
    def __init__(self, folder: Path) -> None:
        """Go on with the file in the folder, if it has one."""
        self._folder = folder
        self._path = max(folder.glob(f"{PREFIX}*"), default=None)
        self._events: list[tuple[int, bytes]] = []
        self._is_whole = True
        content, at = self._path.read_bytes() if self._path else b"", 0
        while at < len(content) and self._is_whole:
            start, end = at + 12, at + 12 + int.from_bytes(content[at : at + 8], "little")
            self._is_whole = content[at : end + 4] == _record(content[start:end])
            if self._is_whole:
                event = _library()[0].FromString(content[start:end])
                self._events.append((event.step, event.summary.SerializeToString()))
            at = end + 4

    def points(self) -> Iterator[Point]:
        for step, summary in self._events:
            values = _library()[0]().summary.FromString(summary).value
            yield {value.tag: value.simple_value for value in values} | {"total_step": step}

    def extend(self, points: Iterable[Point]) -> None:
        """Add those that lie past its end. A resumed trial takes some steps again."""
        last = self._events[-1][0] if self._events else 0
        self._write([*self._events, *_events(point for point in points if point["total_step"] > last)])

    def set(self, points: Iterable[Point]) -> None:
        """Replace the file's points with these."""
        self._write(list(_events(points)))

    def _write(self, events: list[tuple[int, bytes]]) -> None:
        if self._path and not (self._is_whole and events[: len(self._events)] == self._events):
            self._path.unlink(missing_ok=True)  # TensorBoard would not read a file of the same name again
            self._path, self._events, self._is_whole = None, [], True
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path = self._path or self._folder / f"{PREFIX}{time.time():.6f}.seqml"
        self._is_whole = False
        with self._path.open("ab") as file:
            for step, summary in events[len(self._events) :]:
                event = _library()[0](wall_time=time.time(), step=step)
                event.summary.MergeFromString(summary)
                file.write(_record(event.SerializeToString()))
        self._events, self._is_whole = events, True


def _events(points: Iterable[Point]) -> Iterator[tuple[int, bytes]]:
    for point in points:
        summary = _library()[0]().summary
        for name, value in scalars(point).items():
            if name not in PLACE:
                summary.value.add(tag=valid_utf8(name), simple_value=value)
        yield point["total_step"], summary.SerializeToString()


def _record(content: bytes) -> bytes:
    """Frame an event as does tensorboardX's RecordWriter, which cannot append."""
    parts = (len(content).to_bytes(8, "little"), content)
    return b"".join(part + _library()[1](part).to_bytes(4, "little") for part in parts)


@cache
def _library() -> tuple[Any, Any]:
    """Load tensorboardX's Event and checksum, without running the package's __init__, which loads torch."""
    spec = None if LIBRARY in sys.modules else find_spec(LIBRARY)
    if spec:
        sys.modules[LIBRARY] = module_from_spec(spec)
    try:
        events, records = (
            import_module(f"{LIBRARY}.{name}") for name in ("proto.event_pb2", "record_writer")
        )
        return events.Event, records.masked_crc32c
    finally:
        for name in [name for name in list(sys.modules) if spec and name.partition(".")[0] == LIBRARY]:
            del sys.modules[name]
