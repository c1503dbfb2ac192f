import pytest
import torch

from tests import tiny


@pytest.mark.parametrize(("rule", "scale"), [("magmax", 1), ("magmax", 0.5), ("mean", 2)])
def test_it_scores_with_the_merged_changes_of_plain_fine_tuning(rule, scale):
    plain, merging = (
        tiny.domains(eval_tasks=1),
        tiny.domains("merge", {"rule": rule, "scale": scale}, eval_tasks=1),
    )
    start, changes = plain.network.trunk.detach().clone(), []
    for domain in range(3):
        changes.append(tiny.reach(plain, domain, 3).network.trunk.detach() - start)
    changes = torch.stack(changes)
    largest = changes.gather(0, changes.abs().argmax(0, keepdim=True))[0]
    assert not largest.equal(changes[-1])
    merged = largest if rule == "magmax" else changes.mean(0)
    tiny.close(tiny.finish(merging).network.trunk, start + scale * merged)
    assert all(map(torch.equal, tiny.heads(merging.network), tiny.heads(plain.network)))
