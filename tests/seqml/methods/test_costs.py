"""The counts, against ones worked by hand. The contract tests check that they survive a resume."""

import pytest
import torch

from seqml.protocols.domains.costs import UNKNOWN_PASSES
from tests import tiny

EPISODE, STEPS = 15, 9
"""Images, and the steps on all three domains. A step has two episodes."""
PLAIN = 3 * STEPS * 2 * EPISODE
REPLAY = 3 * 6 * 3 * EPISODE
TRUNK, HEAD = (27 * 4 + 4) + (36 * 4 + 4), 36 * 4 + 4 + 2 * 4
NETWORK, MEMORY, DOMAIN = TRUNK + 3 * HEAD, 2 * 6 * EPISODE, 7 * 8
QUICK = tiny.DOMAINS | {"eval_tasks": 1}
HIDDEN = {"boundaries": "hidden", "method": "der", "method.replay_tasks": 1}


def costs(run):
    figures = tiny.finish(run).metrics()
    return tuple(figures[f"cost.{name}"] for name in ("compute", "parameters", "memory"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"forward": True}, (PLAIN, NETWORK, 0)),
        ({"method": "independent"}, (PLAIN, 3 * (TRUNK + HEAD), 0)),
        ({"method": "independent", "heads": "shared"}, (PLAIN, 3 * (TRUNK + HEAD), 0)),
        ({"method": "joint"}, (3 * PLAIN, NETWORK, 3 * DOMAIN)),
        ({"method": "joint-equal", "heads": "shared"}, (PLAIN, TRUNK + HEAD, 3 * DOMAIN)),
        ({"method": "fixfirst"}, (PLAIN / 3, TRUNK + HEAD, 0)),
        ({"method": "frozen-trunk"}, (PLAIN / 3 + 6 * 2 * EPISODE, NETWORK, 0)),
        ({"method": "hat"}, (PLAIN, NETWORK + 3 * 2 * 4, 0)),
        ({"method": "ewc", "method.fisher_tasks": 2}, (PLAIN + 3 * 2 * 2 * EPISODE, NETWORK, 0)),
        ({"method": "ucb", "method.samples": 2}, (2 * PLAIN, NETWORK, 0)),
        ({"method": "lwf"}, (PLAIN + 6 * 2 * EPISODE, NETWORK, 0)),
        ({"method": "er"}, (PLAIN + REPLAY, NETWORK, MEMORY)),
        ({"method": "der"}, (PLAIN + REPLAY + MEMORY, NETWORK, MEMORY)),
        ({"method": "anchored-er"}, (PLAIN + (3 + 1) * 6 * 2 * EPISODE, NETWORK, MEMORY)),
        ({"domain_steps": {"a": 6}, "test_domain": "hidden"}, (PLAIN * 12 / 9, NETWORK, 0)),
        # All 18 episodes fit. All steps but the first replay one, and store the two of the step before.
        (HIDDEN | {"method.memory_size": 20}, (PLAIN + 8 * (3 + 2) * EPISODE, TRUNK + HEAD, 18 * EPISODE)),
        (
            HIDDEN | {"method": "er", "method.memory_size": 4},
            (PLAIN + 8 * 3 * EPISODE, TRUNK + HEAD, 4 * EPISODE),
        ),
        # Two passes of the 6 support images, and one of the 9 queries. A head gains 16 x 3 + 3 weights.
        ({"learner": "maml", "inner_steps": 2}, (3 * STEPS * 2 * 21, NETWORK + 3 * 51, 0)),
    ],
    ids=str,
)
def test_built_in_methods(settings, expected):
    assert costs(tiny.begin(QUICK | settings)) == expected


def test_a_frozen_backbone_counts_its_weights_once_and_its_passes_though_they_are_looked_up():
    run = tiny.begin(tiny.on(tiny.RESNET | {"frozen": True}, QUICK | {"method": "independent"}))
    frozen = sum(weights.numel() for weights in run.network.module.parameters())
    assert costs(run) == (PLAIN / 3, frozen + 3 * (5 * 5 + 5), 0)


@pytest.mark.parametrize("backbone", ["conv", tiny.RESNET])
def test_a_users_own_passes_and_images_count(tmp_path, monkeypatch, backbone):
    monkeypatch.chdir(tmp_path)
    text = """
        import copy
        class Mine(seqml.Method):
            def setup(self):
                self.teacher, self.kept = copy.deepcopy(self.network.module).requires_grad_(False), []
            def loss(self, batch):
                images = batch.support[0].contiguous()
                drift = self.network.module(images) - self.teacher(images)
                return self.learner.loss(batch) + drift.square().mean()
            def end_domain(self):
                self.kept.append(self.sample(1, domain=0, stream="method").query.clone())
    """
    settings = tiny.on(backbone, tiny.own_method(tmp_path, text) | {"eval_tasks": 1})
    metrics = tiny.run_and_resume(settings).metrics
    assert (metrics["cost.compute"], metrics["cost.memory"]) == (PLAIN + STEPS * 6 * (3 + 1), 3 * 9 + DOMAIN)
    assert not torch.nn.modules.module._global_forward_hooks


def test_a_checkpoint_without_counts_leaves_them_out_through_later_ones():
    run = tiny.reach(tiny.begin(QUICK), 1)
    run.network.backbone.passes.total.fill_(UNKNOWN_PASSES)
    for _ in range(2):
        (run := tiny.begin(QUICK).resume(run.checkpoint())).advance()
    assert not [name for name in tiny.finish(run).metrics() if name.startswith("cost.")]
