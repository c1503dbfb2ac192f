"""A frozen backbone's features in the cache."""

import pytest
from torch import nn

import seqml
from seqml.protocols.resolving import resolve
from seqml.runtime.pilot import run_pilot
from tests import tiny

TRIAL = {"protocol": "domains", "domains": ["a", "b"], "ways": 2, "shots": 1, "queries": 2, "steps": 2}
TRIAL |= {"eval_tasks": 3, "image_size": 4}
FROZEN = TRIAL | {"backbone": {"name": "mlp", "widths": [3], "frozen": True}}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path))
    return lambda: sorted(tmp_path.glob("features/*.npy"))


def test_a_second_seed_method_or_protocol_embeds_none_of_the_data(text_model, monkeypatch):
    from transformers import BertTokenizer

    seen, tokenize = [], BertTokenizer.__call__
    monkeypatch.setattr(
        BertTokenizer, "__call__", lambda self, x, **k: seen.extend(x) or tokenize(self, x, **k)
    )
    data = {"a": tiny.sentences(0, 4), "b": tiny.sentences(1, 4)}
    texts = sorted(text for pairs in data.values() for text, _ in pairs)

    def embedded(settings):
        seen.clear()
        seqml.train(tiny.applying(settings), data, device="cpu")
        return sorted(text for text in seen if text in texts)

    encoder = {"backbone": {"name": "pretrained", "model": text_model}, "ways": 2, "shots": 1, "queries": 2}
    domains = encoder | {"protocol": "domains", "domains": ["a[split=2/2]", "b[split=2/2]"], "eval_tasks": 1}
    frozen = {"backbone.frozen": True, "steps": 1}
    assert embedded(domains | frozen) == texts
    assert embedded(domains | frozen | {"method": "er", "seed": 1}) == []
    assert embedded(domains | {"method": "untrained"}) == []
    assert embedded(encoder | frozen | {"dataset": "a[split=2/2]", "length": 1, "eval_length": 1}) == []


def test_stored_and_damaged_features_give_the_same_trial(files):
    first = tiny.result(FROZEN)
    assert len(files()) == 6
    files()[0].write_bytes(files()[0].read_bytes()[:-4])
    again = tiny.result(FROZEN)
    assert (again.weights, again.scores, len(files())) == (first.weights, first.scores, 6)


class Clipped(nn.Linear):
    """Its `level` matters for the tests' images, and not for the inputs that seqml makes up."""

    def __init__(self, level=0.55):
        super().__init__(48, 3)
        self.level = level

    def forward(self, x):
        return super().forward(x.flatten(1)) * (x[:, 0, 0, :1] < self.level)


class Unchanging(seqml.Method):
    pass


class Changing(seqml.Method):
    def begin_domain(self):
        if self.domain:
            self.network.module.weight.data[:, 0] += 1


OWN = TRIAL | {"backbone": Clipped, "backbone.frozen": True}


@pytest.mark.parametrize(
    ("changes", "options", "new"),
    [
        ({"method": Unchanging, "lr": 0.1, "heads": "shared", "ways": 3}, {}, 0),
        ({"method": Changing}, {}, 3),
        ({"backbone.level": 0.6}, {}, 6),
        ({"precision": "bf16"}, {}, 6),
        ({}, {"seed": 1}, 6),
        ({}, {"threads": 2}, 6),
        ({"backbone.frozen": False}, {}, 0),
    ],
)
def test_only_what_may_change_the_features_gives_new_ones(files, changes, options, new):
    tiny.result(OWN)
    tiny.result(OWN | changes, **options)
    assert len(files()) == 6 + new


def test_a_rehearsal_a_pilot_and_a_trained_backbone_store_nothing(files, monkeypatch):
    monkeypatch.setattr("seqml.runtime.pilot.STEP_SECONDS", 0)
    tiny.rehearse(FROZEN)
    config = resolve(FROZEN)
    run_pilot(config, 0, tiny.data_for(config))
    tiny.result(tiny.on({"name": "mlp", "widths": [3]}, tiny.inner("prototypes")))
    assert files() == []
