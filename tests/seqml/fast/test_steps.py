"""What a step must be like to run on a GPU without waiting, and as a replayed graph. Needs no GPU."""

import pytest
import torch

from seqml.plugins.registry import BUILT_IN
from tests import tiny

OPTIONS = {"ucb": {"samples": 1}, "mer": {"rounds": 1}, "ewc": {"fisher_tasks": 1}}
COPIES = {torch.ops.aten._to_copy.default, torch.ops.aten.lift_fresh.default}


def check(step, state):
    """On the meta device there are no values, so reading one fails."""
    step()
    before, records = state(), []
    for _ in range(2):
        with tiny.Operations() as operations:
            step()
        records.append(operations.calls)
        assert set(operations.on_host) <= COPIES
    assert records[0] == records[1]
    assert all(old is new for old, new in zip(before, state(), strict=True))


def tensors(owner):
    return [leaf for leaf in tiny.tree_leaves(vars(owner)) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize(
    "settings",
    [{}, {"learner": "anil", "inner_steps": 2, "trunk_norm": "shared_bn", "heads": "shared"}],
    ids=["protonet", "anil"],
)
@pytest.mark.parametrize("name", sorted(BUILT_IN["method"].keys() - {"untrained"}))
@pytest.mark.slow
def test_a_methods_step_stays_on_the_device_and_repeats_itself(name, settings):
    chosen = {"method": {"name": name, **OPTIONS.get(name, {})}, "meta_batch": 1, "depth": 1}
    run = tiny.begin(tiny.DOMAINS | chosen | settings, device="meta", dtype=torch.float32)
    for stage in run.run.stages[:-1]:
        run.protocol.stage = stage
        run.begin()
    method = run.method
    assert method.domain == 2

    def step():
        method.step()
        method.steps_done += 1

    check(step, lambda: tensors(method) + tensors(method.network))


def test_a_meta_step_stays_on_the_device_and_repeats_itself():
    run = tiny.begin(tiny.TASKS | {"length": 2, "inner_steps": 1}, device="meta", dtype=torch.float32)
    check(run.meta_step, lambda: tensors(run.protocol))
