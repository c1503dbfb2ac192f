"""What a trial holds on its GPU, with a CPU in that role."""

import pytest
import torch

from seqml.data.device_cache import DeviceCache
from seqml.networks.module import ModuleTrunk
from tests import tiny
from tests.seqml.fast.rehearsal import rehearsal

SHORT = tiny.DOMAINS | {"steps": 1, "eval_tasks": 2}
SPLIT = 7 * 8 * 17 * 17 * 3
FROZEN = tiny.on(tiny.RESNET | {"frozen": True}, SHORT | {"method": "er"})


@pytest.fixture
def moments(monkeypatch):
    """At each use of data: how many tensors are held, the block's size, and whether they lie in it."""
    seen, get = set(), DeviceCache.get

    def watched(self, host):
        copy = get(self, host)
        seen.add((len(self._held), len(self._block), copy.untyped_storage() is self._block.untyped_storage()))
        return copy

    monkeypatch.setattr(DeviceCache, "get", watched)
    with rehearsal():
        yield seen


@pytest.mark.parametrize(
    ("settings", "tensors", "size"),
    [
        (SHORT | {"method": "er", "forward": True, "unseen": ["c"]}, 1, SPLIT),
        (SHORT | {"method": {"name": "ewc", "fisher_tasks": 1}}, 1, SPLIT),
        (SHORT | {"method": "joint"}, 3, 2 * SPLIT + SPLIT // 3),
        (FROZEN, 2, SPLIT + 7 * 8 * 5 * 8),
        (FROZEN | {"method.memory_size": 3, "test_domain": "hidden"}, 2, SPLIT + 7 * 8 * 5 * 8),
        (tiny.TASKS | {"steps": 1, "eval_length": 1}, 1, 7 * 8 * 9 * 9),
    ],
    ids=["er", "ewc", "joint", "frozen", "routed", "tasks"],
)
def test_the_room_taken_at_the_start_holds_all_that_any_stage_reads(settings, tensors, size, moments):
    tiny.finish(tiny.begin(settings))
    counts, blocks, inside = zip(*moments, strict=True)
    assert (max(counts), all(inside)) == (tensors, True)
    assert size <= min(blocks) == max(blocks) < size + 512 * tensors


def test_a_method_may_sample_other_domains_within_a_stage(moments):
    run = tiny.reach(tiny.begin(SHORT), 2)
    batches = [tiny.peek(run, lambda d=domain: run.method.sample(domain=d)) for domain in (2, 0, 1, 2)]
    assert (3, False) in {(count, inside) for count, _, inside in moments}
    assert torch.equal(batches[0].query, batches[3].query)


def test_a_frozen_backbone_embeds_no_more_than_on_a_cpu(monkeypatch, tmp_path):
    embedded, features = [], ModuleTrunk.features
    monkeypatch.setattr(ModuleTrunk, "features", lambda *given: embedded.append(1) or features(*given))
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path / "cpu"))
    cpu, count = tiny.finish(tiny.begin(FROZEN)), len(embedded)
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path / "card"))
    with rehearsal():
        card = tiny.finish(tiny.begin(FROZEN))
    assert len(embedded) == 2 * count
    assert tiny.same_network(card, cpu)
    assert card.scores() == cpu.scores()


def test_a_cpu_copies_nothing():
    sampler = tiny.finish(tiny.begin(SHORT)).samplers["test"][0]
    assert not len(sampler.device_cache._block)
    assert sampler.device_cache.get(*sampler.needs()).data_ptr() == sampler.split.images.ctypes.data
