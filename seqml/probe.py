"""Decides which trials the plan rehearses: one for each distinct combination of parts."""

import json
from collections.abc import Mapping

from seqml.config import Config
from seqml.data.dataset import Dataset

CHOICES = ("protocol", "init", "method", "augment", "heads", "trunk_norm", "bn_eval", "precision")
SIZES = ("backbone", "learner", "image_size", "ways", "shots", "queries", "eval_ways", "eval_shots")
"""Of these keys and their options, whole numbers count too."""
_PASSED: set[str] = set()


def check_parts(config: Config, datasets: Mapping[str, Dataset]) -> None:
    """Refuse a trial whose parts fail together. The papers' network needs no trial with built-in parts."""
    if config.backbone == "conv" and not config.code:
        return
    deciding = {
        key: value
        for key, value in config.flat().items()
        if (key.startswith(SIZES) and type(value) is not float)
        or (key.startswith(CHOICES) and type(value) not in (int, float))
    }
    files = {key: asset.digest for key, asset in config.supplied.assets.items()}
    if (combination := json.dumps([deciding, config.supplied.sources, files])) not in _PASSED:
        from seqml.rehearsal import rehearse

        rehearse(config, datasets)
        _PASSED.add(combination)
