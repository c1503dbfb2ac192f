"""Scoring the domains still to come, and those that never come."""

import pytest
import torch

from seqml.errors import InputError
from seqml.protocols.domains import scoring
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from tests import tiny

WIDER = {"forward": True, "unseen": ["c", "d"], "eval_tasks": 20}


@pytest.mark.parametrize("method", ["er", "hat"])
def test_they_are_scored_with_the_latest_head_and_change_no_training(method):
    result = tiny.run_and_resume(tiny.DOMAINS | WIDER | {"method": method})
    run = tiny.begin(tiny.DOMAINS | WIDER | {"method": method, "forward": False}, dtype=torch.float32)

    def accuracy(part, domain, head, gates):
        sampler = run.samplers[part][domain]
        index = scoring.evaluation_episodes(sampler, part, 20)
        return 100 * scoring.right_answers(run.learner, sampler, index, head, gates, lambda: None) / (20 * 9)

    rows = [[accuracy("test", domain, 0, None) for domain in range(3)]]
    for stage in (1, 2):
        latest = tiny.reach(run, stage).method.scoring(stage - 1)
        rows.append([accuracy("test", domain, *latest) for domain in range(stage, 3)])
    unseen = [accuracy("val", domain, *tiny.finish(run).method.scoring(2)) for domain in (3, 4)]
    assert (result.scores["forward_matrix"], result.scores["val_unseen"]) == (rows, unseen)
    assert result.metrics["fwt"] == pytest.approx((rows[1][0] - rows[0][1] + rows[2][0] - rows[0][2]) / 2)
    assert result.metrics["val_unseen_acc"] == pytest.approx(sum(unseen) / 2)
    assert result.weights == tiny.result(tiny.DOMAINS | {"method": method}).weights


def test_joint_training_has_no_forward_transfer():
    metrics = tiny.result(tiny.DOMAINS | WIDER | {"method": "joint"}).metrics
    assert "fwt" not in metrics and metrics["unseen_acc"] > 0


def test_an_unseen_domain_is_told_from_one_that_is_trained_on():
    configs = [resolve(tiny.DOMAINS | {"domains": [*"abc"[:n]], "unseen": [*"abc"[n:]]}) for n in (1, 2, 3)]
    assert len({trial_id(config, 0, tiny.data_for(config)) for config in configs}) == 3
    config = resolve(tiny.DOMAINS | {"unseen": "copy"})
    with pytest.raises(InputError, match="unseen: copy is trained on, as the domain b"):
        config.fitted(tiny.data_for(config) | {"copy": tiny.dataset("b", 17)})
