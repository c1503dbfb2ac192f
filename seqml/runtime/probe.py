"""Decides which trials the plan rehearses: one for each distinct combination of parts."""

import json
from collections.abc import Mapping
from typing import Any

from seqml.config.keys import DATA
from seqml.data.dataset import Dataset
from seqml.oldconfig import Config

SCORING = {"eval_tasks": 1, "eval_runs": 1, "eval_length": 1}
EPISODES = {"ways": 2, "shots": 2, "queries": 1, "eval_ways": 2, "eval_shots": 2, "eval_queries": 1}
SMALL = SCORING | EPISODES | {"meta_batch": 2, "length": 1, "inner_steps": 1}
"""A step of a dozen images, which the machine that plans can take whatever the network."""
_PASSED: set[str] = set()


def check_parts(config: Config, datasets: Mapping[str, Dataset]) -> None:
    """Refuse a trial whose parts fail together. The papers' network needs no trial with built-in parts."""
    if config.backbone == "conv" and not config.code:
        return
    settings = capped(config, SMALL) | config.supplied.files("digest")
    deciding = {k: v for k, v in settings.items() if type(v) is not float and k not in (*DATA, "steps")}
    if (combination := json.dumps([deciding, config.supplied.sources])) not in _PASSED:
        from seqml.runtime.rehearsal import rehearse

        rehearse(config, datasets)
        _PASSED.add(combination)


def capped(config: Config, limits: Mapping[str, int]) -> dict[str, Any]:
    """Return the config's settings, with none above its limit."""
    flat = config.flat()
    return flat | {key: min(flat[key], limits[key]) for key in flat.keys() & limits}
