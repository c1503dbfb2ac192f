"""`boundaries: hidden`: to the method, the whole stream is one domain."""

import copy

import pytest
import torch
from torch import nn

from benchmarks import plain
from seqml.errors import InputError
from seqml.plugins.registry import BUILT_IN
from seqml.protocols.resolving import resolve
from tests import tiny
from tests.seqml.protocols.test_domains import evaluation_episodes

HIDDEN = {"boundaries": "hidden", "steps": 2, "domain_steps": {"a": 3, "b": 1}, "eval_tasks": 3}
TASK_FREE = ["untrained", "sequential", "er", "der", "agem", "mer", "block-lr"]


def test_it_is_one_plain_loop_over_the_stream_that_is_scored_at_the_true_ends():
    run, told = tiny.domains(**HIDDEN, lr=0.01, schedule="cosine"), tiny.domains()
    trunk, [head] = tiny.plain_copy(run)
    model, matrix = nn.Sequential(trunk, head), []
    adam = torch.optim.Adam(model.parameters(), lr=0.01)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 6)
    for domain, steps in enumerate([3, 2, 1]):
        for _ in range(steps):
            batch = told.method.sample(domain=domain)
            plain.protonet_step(model, adam, batch.support, batch.query, 3)
            cosine.step()
        tests = [evaluation_episodes(run, "test", n) for n in range(domain + 1)]
        matrix.append(
            pytest.approx([plain.protonet_accuracy(copy.deepcopy(model).eval(), x, 3) for x in tests])
        )
    tiny.close(torch.cat(tiny.finish(run).network.trained()), tiny.vector(model), 1e-7)
    assert run.scores()["matrix"] == matrix
    assert (run.log.curves["domain"], run.log.curves["step"]) == ([0, 1, 2], [3, 2, 1])


def test_a_method_is_told_of_one_domain_and_its_snapshot_is_the_model_of_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """
        class Mine(seqml.Method):
            task_free = True
            def setup(self):
                self.told, self.start = [self.config.domains, self.config.domain_steps], self.snapshot()
            def begin_domain(self):
                self.told.append("begin")
            def step(self):
                self.told.append((self.domain, self.sample().domain, self.steps_done, self.steps()))
                return super().step()
            def end_domain(self):
                self.told.append("end")
            def scored_by(self, domain):
                return self.start
    """
    settings = tiny.own_method(tmp_path, text) | HIDDEN | {"eval_tasks": 1, "image_size": 9}
    method = tiny.finish(tiny.begin(settings, dtype=torch.float32)).method
    assert method.told == [("stream",), {}, "begin", *[(0, 0, step, 6) for step in range(6)], "end"]
    assert tiny.vector(tiny.model(settings, tiny.result(settings), "b").backbone).equal(method.start.trunk)


def test_replay_begins_at_the_second_step_and_names_no_domain():
    run = tiny.reach(tiny.domains("er", {"memory_size": 20, "replay_tasks": 1}, **HIDDEN), 0, 1)
    memory = run.method.memory
    assert (memory.domains(0), len(memory.of_any(0, 20))) == ([0], 2)
    tiny.reach(run, 0, 6)
    assert [int(episode.domain) for episode in memory.of_any(0, 20)] == [0] * 12
    with pytest.raises(InputError, match=r"dealt\(\) needs to know the domains"):
        memory.dealt(0)


@pytest.mark.parametrize("method", BUILT_IN["method"])
def test_a_method_that_needs_the_boundaries_is_refused_with_those_that_do_not(method):
    settings = {"protocol": "domains", "boundaries": "hidden", "method": method}
    if method not in TASK_FREE:
        with pytest.raises(InputError, match=f"boundaries: {method} needs to know") as refusal:
            resolve(settings)
        assert {*TASK_FREE} == {*BUILT_IN["method"]} & {*str(refusal.value).replace(",", "").split()[2:]}
        return
    if method not in ("untrained", "sequential"):
        with pytest.raises(InputError, match=r"method\.memory_size: with hidden boundaries"):
            resolve(settings)
        settings["method.memory_size"] = 5
    assert resolve(settings) == resolve(settings | {"heads": "shared", "test_domain": "hidden"})


def test_a_subclass_does_not_inherit_that_it_is_task_free(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "from seqml.methods.sequential import Sequential\nclass Mine(Sequential): pass"
    with pytest.raises(InputError, match="sets `task_free = True`"):
        resolve(tiny.own_method(tmp_path, text) | HIDDEN)
