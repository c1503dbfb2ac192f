"""Whether a trial's parts fit together."""

import json

from seqml.config import Config

SHAPING = ("protocol", "backbone", "learner", "augment", "heads", "image_size", "ways", "shots", "queries")
_TRIED: set[str] = set()


def check_parts(config: Config) -> None:
    """Try a backbone, learner and augmentations that are not the papers', once for each shape."""
    flat = config.flat()
    own = {key: value for key, value in config.supplied.sources.items() if key != "method"}
    if config.backbone != "conv" or own:
        deciding = {key: value for key, value in flat.items() if key.startswith(SHAPING)}
        assets = {key: asset.digest for key, asset in config.supplied.assets.items()}
        if (key := json.dumps([deciding, own, assets])) not in _TRIED:
            from seqml.rehearsal import probe

            probe(config)
            _TRIED.add(key)
