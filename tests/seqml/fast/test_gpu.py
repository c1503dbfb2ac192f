"""Trials on a GPU against the same trials on a CPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from seqml.checkpoints import state as checkpoint
from seqml.fast import cuda_graph
from seqml.registry import BUILT_IN
from tests import tiny
from tests.tiny import DOMAINS, TASKS, close

pytestmark = pytest.mark.gpu
OPTIONS = {"ewc": {"fisher_tasks": 2}, "ucb": {"samples": 2}, "mer": {"rounds": 2}, "hat": {"period": 5}}
NETWORKS = {
    "protonet": {},
    "anil": {"learner": "anil"},
    "shared": {"trunk_norm": "shared_bn", "heads": "shared"},
}
STEPS = cuda_graph.EAGER_STEPS + 3
TRIALS = {"tasks": TASKS | {"steps": STEPS}} | {
    f"{method}-{name}": DOMAINS
    | network
    | {"steps": STEPS, "method": {"name": method, **OPTIONS.get(method, {})}}
    for method in BUILT_IN["method"]
    for name, network in NETWORKS.items()
}
SOME = pytest.mark.parametrize("trial", ["tasks", "block-lr-protonet", "er-anil", "hat-shared"])


def same_weights(one, other, tolerance):
    for name, weights in other.weights().items():
        close(one.weights()[name], weights, tolerance)


@pytest.mark.parametrize("trial", TRIALS)
def test_replayed_in_double_precision_it_is_the_cpus_trial(trial):
    gpu, cpu = (tiny.finish(tiny.begin(TRIALS[trial], device=device)) for device in ("cuda", "cpu"))
    same_weights(gpu, cpu, 1e-7)
    assert gpu.scores() == cpu.scores()
    assert gpu.log.curves["loss"] == pytest.approx(cpu.log.curves["loss"])
    assert gpu.streams.state() == cpu.streams.state()


@SOME
def test_without_the_fast_paths_it_is_the_cpus_trial(trial, monkeypatch):
    monkeypatch.setenv("SEQML_FAST_GPU", "0")
    gpu, cpu = (tiny.finish(tiny.begin(TRIALS[trial], device=device)) for device in ("cuda", "cpu"))
    same_weights(gpu, cpu, 1e-7)
    assert gpu.scores() == cpu.scores()


@SOME
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("tf32", 2e-2), ("bf16", 1e-1)])
def test_the_fused_kernels_give_the_cpus_losses(trial, precision, tolerance):
    # On a thread, as in a Ray worker.
    with ThreadPoolExecutor() as pool:
        gpu = pool.submit(tiny.result, TRIALS[trial] | {"precision": precision}, device="cuda").result()
    assert gpu.curves["loss"] == pytest.approx(tiny.result(TRIALS[trial]).curves["loss"], rel=tolerance)
    assert gpu.provenance["device"] == torch.cuda.get_device_name()


@SOME
def test_a_replayed_run_resumes_from_a_checkpoint(trial):
    broken, resumed, unbroken = (tiny.begin(TRIALS[trial], device="cuda") for _ in range(3))
    for _ in range(STEPS - 1 if trial == "tasks" else 2 * STEPS):
        broken.advance()
    resumed.load(checkpoint.loads(checkpoint.dumps(broken.state()), "cuda"))
    same_weights(tiny.finish(resumed), tiny.finish(unbroken), 1e-7)


@SOME
def test_a_finished_trial_keeps_no_memory(trial):
    held = []
    for _ in range(3):
        tiny.result(TRIALS[trial], device="cuda")
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
