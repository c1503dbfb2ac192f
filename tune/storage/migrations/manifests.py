"""A sweep's manifest.json, and the trial keys that seqml has gained since its first release."""

from collections.abc import Collection, Mapping
from typing import Any

from tune.storage import files


def added_keys(settings: Mapping[str, Any], searched: Collection[str] = ()) -> dict[str, Any]:
    """Return the gained keys that apply beside these settings, each with the value that older trials ran as.

    List every new key of a built-in protocol here, or stored searches lose their ids.
    """
    protocol = settings.get("protocol")
    if protocol not in ("tasks", "domains"):
        return {}
    added: dict[str, Any] = {"backbone": "conv"}
    if (protocol == "domains" and settings.get("method") != "untrained") or settings.get("init") == "meta":
        added |= {} if "inputs" in settings else {"augment": []}
        added |= {"schedule": "constant", "weight_decay": 0.0}
    if settings.get("backbone", "conv") != "conv":
        added |= {"backbone.lora": None, "backbone.train": []}
    if protocol == "tasks":
        added |= {"labels": "shared", "inner": "sgd", "score_every": 1}
    if protocol == "tasks" and settings.get("inner", "sgd") == "sgd" and "inner" not in searched:
        added |= {"inner.adapt": "all", "inner.rates": "fixed", "inner.batch": None}
        added |= {"inner.ewc": 0.0, "inner.replay": 0, "eval_lr_scale": 1.0}
        added |= {"meta_gradient": "first"} if settings.get("init") == "meta" else {}
    if protocol == "domains":
        added |= {
            "unseen": [],
            "forward": False,
            "score_every": 1,
            "boundaries": "known",
            "test_domain": "known",
        }
        added |= {} if settings.get("method") == "untrained" else {"domain_steps": {}}
    if "method.memory_bn_update" in {*settings, *searched}:
        added |= {"method.memory_size": None}
    return added | {f"eval_{key}": settings[key] for key in ("ways", "shots", "queries") if key in settings}


def migrate_manifest(written: dict[str, Any]) -> dict[str, Any]:
    """Give each cell the gained keys. The first release wrote neither a checksum nor pins."""
    record = written | {"cells": [_migrate_cell(cell) for cell in written["cells"]]}
    if "results" not in written:
        record.setdefault("checksum", files.checksum(written))
    return record


def _migrate_cell(cell: dict[str, Any]) -> dict[str, Any]:
    settings, searched = cell["settings"], cell["search"]["space"] if cell.get("search") else ()
    known = {*settings, *searched}
    lacking = {key: value for key, value in added_keys(settings, searched).items() if key not in known}
    return cell | {"settings": settings | lacking}
