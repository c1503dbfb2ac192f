"""A trial's first training step and one pass of its scoring, so that a misfit is refused in the plan."""

import io
import json
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest.mock import patch

from seqml.config.keys import DATA
from seqml.deferred import torch
from seqml.errors import Diverged, InputError
from seqml.plugins.registry import BUILT_IN, blamed
from seqml.protocols.staged import Datasets, ProtocolConfig

_PASSED: dict[str, list[str]] = {}
"""For each combination of parts that has passed, the names of the metrics that its scoring gave."""


def check_parts(config: ProtocolConfig, datasets: Datasets) -> list[str]:
    """Refuse a trial whose parts fail together, and return the names that its scoring gave, if any.

    Each distinct combination of parts is tried once.
    """
    if not (rehearsals := config.rehearsals(datasets)):
        return []
    if (combination := _combination(rehearsals[0][0])) not in _PASSED:
        for number, rehearsal in enumerate(rehearsals, 1):
            try:
                _PASSED[combination] = _rehearse(*rehearsal)
                break
            except InputError:
                if number == len(rehearsals):
                    raise
    return _PASSED[combination]


def _combination(config: ProtocolConfig) -> str:
    if "protocol" in config.plugins.sources:  # It is scored in full, which may take long.
        return json.dumps([config.protocol, config.plugins.sources])
    settings = config.flat() | config.plugins.files("digest")
    deciding = {k: v for k, v in settings.items() if type(v) is not float and k not in (*DATA, "steps")}
    return json.dumps([deciding, config.plugins.sources])


def _rehearse(config: ProtocolConfig, datasets: Datasets) -> list[str]:
    from seqml.runtime.trial import apart, start
    from seqml.torch_flags import torch_settings

    device, unseen = torch.device("cpu"), io.StringIO()
    suspects = [key for key in BUILT_IN if key in config.plugins.sources] or ["backbone"]
    with (
        warnings.catch_warnings(action="ignore"),
        patch("sys.stdin", io.StringIO()),  # A breakpoint must not wait at a prompt that nobody sees.
        patch.dict("os.environ", SEQML_REHEARSAL="1"),
        redirect_stdout(unseen),
        redirect_stderr(unseen),
        blamed(f"{', '.join(suspects)}: trying a training step and a scoring pass failed", config.code),
        apart(config, 0, device) as config,
        torch_settings(torch.get_num_threads(), tf32=False),
        suppress(Diverged),
    ):
        try:
            protocol = start(config, 0, datasets, device)
            for protocol.stage in config.stages(datasets):
                if protocol.steps():
                    protocol.step()
                    break
            return list(protocol.rehearse() or ())
        except (AssertionError, RuntimeError, OSError) as error:
            # A worker may have the file or the GPU that this machine lacks.
            if not (isinstance(error, OSError) or re.search("(?i)cuda|nvidia|gpu", str(error))):
                raise
    return []
