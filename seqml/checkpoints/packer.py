"""A run's state to bytes and back, with what lies outside the run: global generators, and users' modules."""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from seqml import global_rng
from seqml.checkpoints import state as checkpoint
from seqml.checkpoints.module_state import ModuleState
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Run
from seqml.protocols.tasks import TasksRun


class Packer:
    """Made for a run that has just been started."""

    def __init__(self, run: Run, device: torch.device) -> None:
        self._device, self._module_state = device, None
        self._modules = [name for own in run.config.supplied.programs.values() for name in own.modules]
        self._named: dict[str, Any] = {"the learner": run.learner} if isinstance(run, DomainsRun) else {}
        self._unshared = False
        if isinstance(run, DomainsRun) and run.config.code:
            self._module_state = ModuleState(run.config.code, run.network.module, run.method)
            files = {f"file {key}": asset.path for key, asset in run.config.supplied.assets.items()}
            self._named, self._unshared = self._module_state.named | run.live() | files, True
        elif isinstance(run, TasksRun) and run.config.code:
            backbone = run.network.backbone
            self._module_state = ModuleState(run.config.code, backbone.module if backbone else nn.Module())

    def pack(self, state: dict[str, Any], *, generators: bool, forbidden: Collection[str] = ()) -> bytes:
        """Unsavable if it would not come back as it is, or refers to a `forbidden` one of `live()`."""
        if generators:
            state = state | {"generators": global_rng.state(self._device)}
        if self._module_state:
            self._module_state.check()
        named = {name: value for name, value in self._named.items() if name not in forbidden}
        return checkpoint.dumps(
            state, unshared=self._unshared, device=self._device, named=named, modules=self._modules
        )

    def unpack(self, saved: bytes) -> dict[str, Any]:
        """This also sets the global generators."""
        state: dict[str, Any] = checkpoint.loads(saved, self._device, self._named, self._modules)
        if "generators" in state:
            global_rng.load(state["generators"], self._device)
        return state
