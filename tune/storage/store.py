"""The output folder: a folder for each trial, which sweeps share, and one for each sweep."""

import hashlib
import io
import json
import os
import tokenize
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqml.errors import InputError
from seqml.plugins.assets import Changed
from seqml.plugins.named import Plugins
from seqml.plugins.user_code import UserCode
from tune.records.manifest import Manifest, check_name
from tune.records.results import StoredResult
from tune.storage import files
from tune.storage.migrations.pins import migrate_pins
from tune.storage.result_file import Attachment
from tune.storage.sweep_folder import SweepFolder
from tune.storage.trial_folder import TrialFolder

FROZEN = "frozen.safetensors"


class Store:
    def __init__(self, out: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(out or os.environ.get("SEQML_OUT") or "runs").expanduser().absolute()
        self.trials = self.root / "trials"
        self.methods = self.root / "methods"
        self.assets = self.root / "files"

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.root / "sweeps" / check_name(name))

    def names(self) -> list[str]:
        """List the sweeps that have begun."""
        return sorted(path.parent.name for path in self.root.glob("sweeps/[!.]*/manifest.json"))

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.trials / trial_id)

    def attachment(self, result: StoredResult, name: Attachment) -> dict[str, Any]:
        """Return the result's scores.json or curves.json, or nothing if the store lacks it."""
        file = self.trial(result.trial_id).result(result.checksum)
        content: dict[str, Any] = json.loads((file and file.attachment(name)) or "{}")
        return content

    def manifest(self, name: str) -> Manifest:
        """Return the sweep's manifest, with its pins."""
        return self.manifest_in(self.sweep(name))

    def manifest_in(self, folder: SweepFolder) -> Manifest:
        return migrate_pins(folder.manifest(), folder.path, self.trials)

    def check_writable(self) -> None:
        with files.writing(self.trials):
            self.trials.mkdir(parents=True, exist_ok=True)
        if not os.access(self.trials, os.W_OK):
            raise InputError(f"Cannot write to {self.trials}: Permission denied. Choose another --out.")

    def save_plugins(self, plugins: Plugins) -> None:
        """Keep a copy of a trial's own code and files, which will be edited. No sweep ever uses the copy."""
        if plugins.code:
            self._save_code(plugins.code)
        for asset in plugins.assets.values():
            folder = self.assets / asset.digest
            if not all((folder / name).exists() for name in asset.names):
                with suppress(Changed), files.writing(folder):
                    for name, content in asset.read().items():
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        files.write(folder / name, content)

    def save_frozen_weights(self, digest: str, content: bytes) -> None:
        """Keep them once, for all trials that have the same."""
        path = self.assets / digest / FROZEN
        if not files.digest(FROZEN, files.view(path) or b"").startswith(digest):
            with files.writing(path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write(path, content)

    def frozen_weights(self, digest: str) -> bytes:
        content = files.read_bytes(path := self.assets / digest / FROZEN)
        if content is None or not hashlib.sha256(content).hexdigest().startswith(digest):
            raise InputError(
                f"{path}, which holds the trial's frozen weights, is missing or damaged. Copy it from the "
                "original store, or run the sweep with --fresh."
            )
        return content

    def _save_code(self, code: UserCode) -> None:
        folder = self.methods / code.digest
        for source in code.sources:
            path = folder / source.relative_path
            with files.writing(folder):
                if source.file and not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    declared, _ = tokenize.detect_encoding(io.BytesIO(source.text.encode()).readline)
                    files.write(path, source.text.encode(declared))
