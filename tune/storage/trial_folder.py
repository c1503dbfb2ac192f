"""A trial's folder in the store: every result that it has had, its checkpoint, and what it printed."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from seqml.memory_map import read_mapped
from seqml.runtime.result import Checkpoint, Result
from tune.records.excerpt import Excerpt, sanitize
from tune.records.results import IF_MISSING, StoredResult
from tune.storage import files
from tune.storage.migrations.checkpoints import migrate_checkpoint
from tune.storage.result_file import CURVES, RESULT, SCORES, WEIGHTS, ResultFile, contents

OUTPUT = "output.txt"
CHECKPOINT, NEXT_CHECKPOINT = "checkpoint", ".checkpoint"


class TrialFolder:
    """A trial's folder.

    A result never changes. The latest lies in the folder itself, and earlier ones in superseded/.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def results(self) -> Iterator[ResultFile]:
        """Yield the results whose result.json is whole, the latest first."""
        if latest := ResultFile.read(self.path, self.path.name):
            yield latest
        for folder in reversed(files.numbered(self.path / "superseded")):
            if earlier := ResultFile.read(folder, self.path.name):
                yield earlier

    def latest_is_unreadable(self) -> bool:
        return (self.path / RESULT).exists() and ResultFile.read(self.path, self.path.name) is None

    def result(self, checksum: str) -> ResultFile | None:
        return next((file for file in self.results() if file.checksum == checksum), None)

    def reported(self, checksum: str | None) -> StoredResult:
        """Return what a sweep with this pin reports."""
        if checksum is None:
            return StoredResult(self.path.name)
        fault = "its result is missing or damaged"
        for file in (file for file in self.results() if file.checksum == checksum):
            if not (name := file.damaged(thorough=False)):
                return file.summary
            fault = f"its {name} is damaged"
        return StoredResult(self.path.name, "missing", error=f"{fault}: {IF_MISSING}")

    def lock(self) -> BaseFileLock | None:
        """Take the right to run the trial and save it, or return None while another sweep has it."""
        return files.try_lock(self.path)

    def checkpoint(self, fresh: str | None = None, settings: Mapping[str, Any] = {}) -> Checkpoint | None:
        """Return its checkpoint, if any.

        A fresh run sees only its own. A ValueError says why it cannot be read. The trial's nested `settings`
        give an older checkpoint its revisions.
        """
        try:
            header, state = files.read_binary(self.path / CHECKPOINT)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ValueError(f"it cannot be read: {error.strerror}") from None
        if header.pop("trial_id") != self.path.name:
            raise ValueError("it belongs to another trial")
        if fresh not in (None, header["provenance"].get("fresh")):
            return None
        return migrate_checkpoint(Checkpoint(state, **header), settings)

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint, under the lock. Another thread may remove it meanwhile."""
        header = {"trial_id": self.path.name, **vars(checkpoint)}
        state = header.pop("state")
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                files.write_in_place(self.path / NEXT_CHECKPOINT, *files.encode_binary(header, state))
                with suppress(FileNotFoundError):
                    (self.path / NEXT_CHECKPOINT).replace(self.path / CHECKPOINT)
            finally:
                (self.path / NEXT_CHECKPOINT).unlink(missing_ok=True)

    def remove_checkpoint(self) -> None:
        with files.writing(self.path):
            for name in (NEXT_CHECKPOINT, CHECKPOINT):
                (self.path / name).unlink(missing_ok=True)

    def output(self) -> str:
        """Return what the trial has printed, in all its attempts."""
        return (files.read_bytes(self.path / OUTPUT) or b"").decode(errors="backslashreplace")

    def add_output(self, new: Excerpt, *, new_attempt: bool) -> None:
        """Append to the trial's output, under the lock."""
        kept = Excerpt.parse(text := self.output())
        if text and new_attempt:
            kept = kept.plus(("" if text.endswith("\n") else "\n") + "[another attempt]\n")
        kept = kept.plus(sanitize(new.head)).plus(sanitize(new.tail), new.skipped)
        with self._incoming() as incoming:
            files.write(incoming / OUTPUT, str(kept).encode())
            (incoming / OUTPUT).replace(self.path / OUTPUT)

    def save(self, result: Result, *, keep_checkpoint: bool = False) -> StoredResult:
        """Store a result under the lock. Whenever this is cut short, each earlier one is whole somewhere."""
        new = contents(result)
        with self._incoming() as incoming:
            for name, content in new.items():
                files.write(incoming / name, content)
            if old := [name for name in (RESULT, SCORES, CURVES, WEIGHTS) if (self.path / name).exists()]:
                (copy := incoming / "superseded").mkdir()
                for name in old:
                    files.write(copy / name, read_mapped(self.path / name))
                    shutil.copystat(self.path / name, copy / name)
                copy.replace(files.next_folder(self.path / "superseded"))
                for name in old:
                    (self.path / name).unlink()
            for name in new:
                (incoming / name).rename(self.path / name)
            if not keep_checkpoint:
                self.remove_checkpoint()
        return next(self.results()).summary

    @contextmanager
    def _incoming(self) -> Iterator[Path]:
        """Yield an empty scratch folder, without whatever a killed writer left in it."""
        incoming = self.path / ".incoming"
        with files.writing(self.path):
            shutil.rmtree(incoming, ignore_errors=True)
            incoming.mkdir(parents=True)
            try:
                yield incoming
            finally:
                shutil.rmtree(incoming)
