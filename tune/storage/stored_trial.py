"""One stored trial by its id: its result, its config, and its trained model."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from seqml.config.keys import flatten
from seqml.errors import InputError
from seqml.plugins.assets import Asset, Lookup, files_in
from seqml.plugins.discovery import discover
from seqml.plugins.registry import find as find_code
from seqml.plugins.user_code import Source
from seqml.protocols.resolving import resolve
from seqml.protocols.staged import ProtocolConfig
from tune.records.manifest import check_trial_id
from tune.records.wording import count
from tune.storage import files
from tune.storage.result_file import ResultFile
from tune.storage.store import Store


def find(store: Store, given: str) -> ResultFile:
    """Return the latest result of the trial whose id is, or begins with, `given`."""
    check_trial_id(given)
    ids = sorted(path.name for path in store.trials.glob(f"{given}*") if any(path.rglob("result.json")))
    if not ids:
        raise InputError(f"There is no result of a trial {given} in {store.trials}.")
    if len(ids) > 1:
        raise InputError(f"{given} begins the ids of {count(len(ids), 'trial')}: {', '.join(ids[:5])}")
    folder = store.trial(ids[0])
    if folder.latest_is_unreadable() or (stored := next(folder.results(), None)) is None:
        raise InputError(f"The result in {store.trials / ids[0]} is damaged. Run its sweep again.")
    return stored


def method_copy(store: Store, stored: ResultFile) -> Path | None:
    """Return the folder with the store's copy of the user's code that the trial ran."""
    folder = store.methods / str(stored.provenance.get("method_source"))
    return folder if folder.is_dir() else None


def stored_config(
    store: Store, stored: ResultFile, method_folder: Path | None, settings: Mapping[str, Any] | None = None
) -> ProtocolConfig:
    """Resolve a stored trial's config.

    A user's code is never taken from the store unasked: the store may be somebody else's.
    """
    try:
        config = resolve(settings or stored.config, Lookup(method_folder, stored=_assets(store, stored)))
    except InputError as error:
        copy = method_copy(store, stored)
        how = f"pass method_dir={str(copy)!r}" if settings else f"add: --method-dir {copy}"
        raise InputError(
            f"{error}\nTo run the store's copy of the code, {how}" if copy else str(error)
        ) from None
    return config.as_stored(stored.config)


def stored_asset(store: Store, digest: str) -> Asset | None:
    """Return the store's copy of a file or folder, if it is whole."""
    folder = store.assets / digest
    with suppress(OSError, InputError):
        names = files_in(folder, Lookup())
        forms = [Asset.of(folder, names), *(Asset.of(folder, [name], single=True) for name in names)]
        return next((asset for asset in forms if asset.digest == digest), None)
    return None


def _assets(store: Store, stored: ResultFile) -> dict[str, Asset | None]:
    return {key: stored_asset(store, digest) for key, digest in stored.provenance.get("assets", {}).items()}


def load_model(
    store: Store, trial_id: str, domain: int | str | None, device: str, method_folder: Path | None
) -> Any:
    """Load a trial's model.

    Neither the method nor the augmentations are needed, so their code is not looked for.
    """
    stored = find(store, trial_id)
    if stored.status != "done":
        raise InputError(f"Trial {stored.trial_id} has {stored.status}, and so has no model: {stored.error}")
    if stored.lacks_weights():
        stored = _with_weights(store, stored)
    if (weights := stored.attachment("weights.safetensors")) is None:
        why = (
            "`seqml gc` and `seqml export` leave them out under `keep: none`, and a copy of a store may"
            if "weights.safetensors" in stored.sizes
            else "its sweep had `keep: none`"
        )
        raise InputError(
            f"Trial {stored.trial_id} has no weights, since they were not kept: {why}. To get them, run the "
            "sweep with `keep: final`."
        )
    flat = flatten(stored.config)
    settings = {
        key: value for key, value in flat.items() if key.partition(".")[0] not in ("method", "augment")
    }
    if flat.get("method") == "untrained":  # It decides how the backbone is built.
        settings["method"] = "untrained"
    for kind in stored.provenance["sources"].keys() & {"protocol", "backbone", "learner", "inner"}:
        _check_source(store, stored, kind, method_folder)
    config = stored_config(store, stored, method_folder, settings)
    for key, asset in config.plugins.assets.items():
        if asset.digest != stored.provenance["assets"].get(key):
            raise InputError(
                f"{key}: {asset.path} is not what the trial ran with, and the store has no copy."
            )

    import safetensors.torch

    from tune.storage.migrations.models import migrate_model

    tensors = safetensors.torch.load(weights)
    if digest := stored.provenance.get("frozen"):
        tensors |= safetensors.torch.load(store.frozen_weights(digest))
    config, tensors = migrate_model(stored, config, tensors, method_copy(store, stored))
    return config.load_model(tensors, stored.seed, domain, device)


def _with_weights(store: Store, latest: ResultFile) -> ResultFile:
    """Find a result that has weights.

    A sweep that keeps no weights may have superseded the result of one that does.
    """
    for earlier in store.trial(latest.trial_id).results():
        if earlier.status == "done" and not earlier.lacks_weights():
            if earlier.metrics != latest.metrics:
                warnings.warn(
                    f"The latest result of trial {latest.trial_id} has no weights. This is the model of an "
                    f"earlier one with other figures, in {earlier.folder}",
                    stacklevel=4,
                )
            return earlier
    return latest


def _check_source(store: Store, stored: ResultFile, kind: str, folder: Path | None) -> None:
    """Refuse edited code.

    It is imported only if the files beside it are unchanged. If it is missing, `stored_config` says so.
    """
    digest, copy = stored.provenance["sources"][kind], method_copy(store, stored)
    try:
        _, code = find_code(kind, stored.config[kind], folder)
    except InputError:
        return
    if not code or code.digest == digest:
        return
    if copy and all(_is_in(copy, source) for source in code.sources if source.file):
        _, code = find_code(kind, stored.config[kind], folder, discover)
    if code and code.digest != digest:
        advice = f" To run the store's copy of the code, pass method_dir={str(copy)!r}" if copy else ""
        raise InputError(f"{kind}: {stored.config[kind]} has been edited since the trial ran.{advice}")


def _is_in(copy: Path, source: Source) -> bool:
    content = files.read_bytes(copy / source.relative_path)
    return content is not None and decode_source(content) == source.text
