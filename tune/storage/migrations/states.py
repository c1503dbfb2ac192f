"""Brings a state of release 0.1.0 to the form that a trial loads, beside the protocol that is to load it.

Whatever is raised here, the trial does without the state. This module loads torch.
"""

import json
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seqml.networks.contents import attributes_of
from seqml.protocols.domains.costs import UNKNOWN_PASSES
from seqml.protocols.domains.loop import Domains
from seqml.protocols.domains.settings import LEARN
from seqml.runtime.log import TrainingLog
from seqml.runtime.packing import Packer
from tune.storage.migrations.curves import padded
from tune.storage.migrations.trees import read_tree

Tree = dict[str, Any]

SETUP_PASSES = "_passes_of_setup"
"""The learner's attribute that keeps them for the next older stage, since those leave them out."""


def migrate_checkpoint_state(saved: bytes, packer: Packer) -> Tree:
    protocol: Any = packer.protocol
    old, state = _migrate(saved, packer)
    if isinstance(protocol, Domains):
        stage = LEARN, old["method"]["domain"]
        measured = _accuracies(old["matrices"], protocol, stage)
    else:
        stage = protocol.stage.name
        runs = {(part, run): x for part, right in old["right"].items() for run, x in enumerate(right)}
        measured = {stage: runs}
    position = {"stage": stage, "measured": measured, "chain": {"setup": None}, "unscored": None}
    return state | position | {"log": _log(old["log"])}


def migrate_stage_state(saved: bytes, packer: Packer) -> Tree:
    protocol = packer.protocol
    old, state = _migrate(saved, packer)
    if "log" in old:
        return state | {"log": _log(old["log"])}
    # It has each step's loss in place of curves. The trial makes those of an extensible stage itself.
    log = TrainingLog(protocol.report, list)
    log.losses = old["losses"]
    if not protocol.stage.extensible_steps:
        log.replay(protocol.config.steps)
        log.losses = None
    return state | {"log": log.state()}


def _migrate(saved: bytes, packer: Packer) -> tuple[Tree, Tree]:
    """Return the state as it was, and what `Packer.restore` needs of it."""
    protocol: Any = packer.protocol
    modules = [name for program in protocol.config.plugins.programs.values() for name in program.modules]
    old, snapshots = read_tree(saved, protocol.device, partial(_find, packer), modules)
    for snapshot in snapshots:
        snapshot.tensors = _named(vars(snapshot).pop("_tensors"), protocol, snapshot.domain)
    variables = {
        (f"layer {path}", name): value
        for path, attributes in old.get("attributes", {}).items()
        for name, value in attributes.items()
        if protocol.config.code
    }
    if isinstance(protocol, Domains):
        protocol_state = _of_domains(old, protocol)
        variables |= _of_users_code(old, protocol) if protocol.config.code else {}
    else:
        protocol_state = old | {
            "buffers": _buffers(old["statistics"], protocol) if old.get("statistics") else {}
        }
    state = {"protocol": protocol_state, "variables": variables, "gone": []}
    if "generators" in old:
        state |= {"generators": old["generators"], "switches": {}}
    return old, state


def _find(packer: Packer, name: str) -> Any:
    """Return what a method's attribute referred to outside itself."""
    protocol: Any = packer.protocol
    network = protocol.network
    match name.split(" ", 1):
        case ["the", "learner"]:
            return protocol.learner
        case ["weights", number]:
            return network.head(int(number) - 1) if int(number) else network.trunk
        case ["module", path]:
            return dict(network.module.named_modules())[path]
        case ["parameter", path]:
            return dict(network.module.named_parameters())[path]
        case ["file", key]:
            return protocol.config.plugins.assets[key].path
    return {f"options.{key}": value for key, value in protocol.config.options}[name]


def _of_domains(old: Tree, protocol: Domains) -> Tree:
    method, network = protocol.method, protocol.network
    if "method" not in old:  # A plain first domain changes nothing else of a built-in method.
        method.moments, method.steps_done = old["moments"], sum(map(len, old["losses"]))
    slots = {name: value for name, value in attributes_of(method).items() if name not in vars(method)}
    attributes: Tree = {"context": protocol.context} | slots | old.get("method", vars(method))
    tensors = _named(old["network"], protocol, attributes["domain"])
    for number in range(network.head_count):
        if (saved := tensors.get(f"head{number}")) is not None:  # An optimiser may hold the head itself.
            tensors[f"head{number}"] = head = network.head(number)
            head.data = saved
    costs = old.get("costs") or {"passes": torch.tensor(UNKNOWN_PASSES), "revisited": []}
    return {
        "network": tensors,
        "method": attributes,
        "scheduled": old.get("scheduled", False),
        "revisited": costs["revisited"],
        "passes": costs["passes"] + _setup_passes(protocol),
        "trained parameters": [],
        "streams": protocol.streams.state() | old["streams"],
    }


def _of_users_code(old: Tree, protocol: Domains) -> dict[tuple[str, str], Any]:
    """Return the variables that only a user's code changes: the weights' gradients, and who takes any."""
    network, variables = protocol.network, {("learner", SETUP_PASSES): _setup_passes(protocol)}
    if "gradients" not in old:
        return variables
    owners = {id(value): name for name, value in protocol.shared_with_user().items()}
    leaves = [network.trunk, *network.backbone.parameters]
    trunk, *others = old["gradients"]
    count = len(others) - len(network.backbone.parameters)
    for weights, (trained, gradient) in zip(leaves, [trunk, *others[count:]], strict=True):
        variables |= {
            (owners[id(weights)], "requires_grad"): trained,
            (owners[id(weights)], "grad"): gradient,
        }
    for number, (trained, gradient) in enumerate(others[:count]):
        if number in network.heads:
            network.heads[number].requires_grad_(trained).grad = gradient
    return variables


def _setup_passes(protocol: Domains) -> int:
    """Return the passes of the method's `setup` and first `begin_domain`. Built-in ones make none."""
    if "method" not in protocol.config.plugins.sources:
        return 0
    if hasattr(protocol.learner, SETUP_PASSES):
        return int(getattr(protocol.learner, SETUP_PASSES))
    if protocol.steps_done or (protocol.config.ordered and protocol.stage.name[1] > 0):
        raise ValueError("the passes of its setup are no longer known")
    return int(protocol.network.backbone.passes.total)


def _named(tensors: list[Tensor], protocol: Domains, domain: int) -> dict[str, Tensor]:
    """Name a network's list of tensors. A method that shares beginnings has not touched the later heads."""
    trunk, *others, head_statistics = tensors
    count = len(head_statistics)
    buffers = _buffers(others[count:], protocol)
    named = {"trunk": trunk} | {f"trunk.{name}": buffer for name, buffer in buffers.items()}
    promised = vars(type(protocol.method)).get("shares_beginnings") is True
    for number, head in enumerate(others[: min(count, domain + 1) if promised else count]):
        named |= {f"head{number}": head, f"head{number}.statistics": head_statistics[number].clone()}
    return named


def _buffers(tensors: list[Tensor], protocol: Any) -> dict[str, Tensor]:
    return dict(zip(protocol.network.backbone.buffers(), tensors, strict=True))


def _accuracies(matrices: dict[str, list[Any]], protocol: Domains, until: Any) -> Tree:
    """Return by stage what the rows of the matrices hold, up to the stage of that name."""
    config, datasets = protocol.config, protocol.trial.datasets
    rows, measured = {name: iter(matrix) for name, matrix in matrices.items()}, {}
    for stage in config.stages(datasets):
        if stage.name == until:
            break
        measured[stage.name] = {
            (part, n): accuracy
            for name, part, positions in config.rows(stage, datasets)
            for n, accuracy in zip(positions, next(rows[name]), strict=True)
            if n is not None
        }
    return measured


def _log(old: Tree) -> Tree:
    pieces = [json.dumps(padded(old["curves"])).encode()] if old["curves"] else []
    return {"curves": pieces, "total": old["total"], "count": old["count"], "losses": None}
