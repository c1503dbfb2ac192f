"""The stages of release 0.1.0: stages/LINE/STEPS-SETUP is the state after the last step of a training.

Each stands in for the stage of today that ends there. The accuracies beside it may be another method's.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqml.config.few_shot import LearningConfig
from seqml.config.keys import INNER_LOOP
from seqml.corrections import revision
from seqml.protocols.domains.settings import LEARN, DomainsConfig
from seqml.protocols.staged import Datasets, ProtocolConfig, Stage
from seqml.protocols.tasks.settings import MetaConfig
from seqml.runtime.identity import digest
from seqml.runtime.revisions import revisions
from seqml.runtime.stages import Place, SavedStage, training_settings

PLAIN_METHODS = {
    *("sequential", "er", "agem", "anchored-er", "der", "ewc", "lwf"),
    *("block-lr", "constant-rate", "fixfirst", "frozen-trunk", "independent"),
}
"""They declared `plain_first_domain`, and so shared the first domain of `sequential`."""
TRAINING_KEYS = {*LearningConfig.keys({}), *INNER_LOOP, "options"}
FP32_SWITCHES = {
    "backends.cudnn.allow_tf32": None,
    "backends.cudnn.conv.fp32_precision": "ieee",
    "backends.cudnn.rnn.fp32_precision": "tf32",
}
TF32_SWITCHES = {"float32_matmul_precision": None}
"""How the release left the switches that stand otherwise today, for the same arithmetic."""


@dataclass(frozen=True, kw_only=True)
class OlderStage(SavedStage):
    """A stage of release 0.1.0.

    Its `state` holds the tree in place of a pickle. What it went on from is not known.
    """

    file: str
    parent: str | None = "unknown"

    @property
    def name(self) -> str:
        return self.file

    def suits(self, origin: Mapping[str, Any]) -> bool:
        from seqml import torch_flags

        if origin["fast_cpu"]:  # The release had no such paths.
            return False
        switches, on_cpu = torch_flags.positions(), origin["device"] == "cpu"
        switches |= TF32_SWITCHES if switches["backends.cudnn.allow_tf32"] else FP32_SWITCHES
        if not on_cpu:
            del switches["num_threads"]
        libraries = [origin["versions"].get(name) for name in ("torch", "numpy", "transformers")]
        machine = origin["processor" if on_cpu else "fast_gpu"]
        return self.setup == digest([origin["device"], machine, libraries, repr(switches)])[:8]

    def unpack(self, packer: Any) -> Any:
        from tune.storage.migrations.states import migrate_stage_state

        assert self.state
        return migrate_stage_state(bytes(self.state.pickled), packer)


def older_folders(root: Path, config: ProtocolConfig, seed: int, datasets: Datasets) -> dict[Stage, str]:
    """Return the folders of `root` in which that release has stored the trial's stages."""
    if not isinstance(config, MetaConfig | DomainsConfig) or not _is_trusted(config):
        return {}
    return {
        stage: folder for stage, folder in _folder_names(config, seed, datasets) if (root / folder).is_dir()
    }


def older_stages(folder: Path, place: Place, config: Any) -> list[OlderStage]:
    """Return the stages of a folder that a stage at this place can start from, without their states."""
    stages = []
    for path in folder.glob("*"):
        if name := re.fullmatch(r"([0-9]+)-([0-9a-f]+)", path.name):
            steps, file = int(name[1]), f"{folder.name}/{path.name}"
            if steps == config.steps or steps < place.steps:
                stages.append(OlderStage(Place(place.key, min(steps, place.steps)), name[2], "", file=file))
    return stages


def _is_trusted(config: ProtocolConfig) -> bool:
    """Return whether no correction applies, and no user's code can have read an evaluation key unnoticed."""
    programs = config.plugins.programs
    text = "\n".join(programs[part].text for part in ("learner", "method") if part in programs)
    read = set(re.findall(r"\bconfig\b\.?(\w*)", text))
    return read <= TRAINING_KEYS and max(revisions(config).values()) == 1


def _folder_names(
    config: MetaConfig | DomainsConfig, seed: int, datasets: Datasets
) -> Iterator[tuple[Stage, str]]:
    """Hash each stage's training as that release did."""
    settings, data = _settings(config, seed), config.data_keys(datasets)
    any_steps = {k: v for k, v in settings.items() if k != "steps" or config.schedule != "constant"}
    if isinstance(config, MetaConfig):
        yield config.stages(datasets)[0], digest([any_steps, data])
        return
    count, method = len(config.domains), config.definition("method")
    learner = config.plugins.programs.get("learner")
    reads_protocol = learner and re.search(
        r"\.(domains|datasets|method|steps)\b|config\.options", learner.text
    )
    counted = {"count": count} if learner or method.counts_domains else {}
    reads_later_domains = reads_protocol or vars(method).get("shares_beginnings") is not True
    common = digest(settings | counted)
    for domain in range(0 if config.ordered else count - 1, count):
        if domain == 0 and config.method in PLAIN_METHODS and not reads_protocol:
            plain = {key: value for key, value in any_steps.items() if not key.startswith("method")}
            folder = digest([plain | counted, data[0], revision("method sequential")])
        else:
            folder = digest([common, data[: count if reads_later_domains else domain + 1], domain])
        yield Stage((LEARN, domain)), folder


def _settings(config: ProtocolConfig, seed: int) -> dict[str, Any]:
    """Return the settings that the release hashed.

    It knew neither the versions of a user's libraries nor what a backbone loads.
    """
    settings: dict[str, Any] = training_settings(config) | {"seed": seed}
    settings |= {key: value for key, value in config.changed().items() if key == "steps"}
    for key in config.plugins.programs:
        names, text = settings[key]
        settings[key] = names, re.sub(r"\n#\n# \S+==\S+", "", text)
    if config.plugins.loaded and config.plugins.loaded.constant:
        del settings["loaded"]
    return settings
