"""A protocol of a user's own, as one trial."""

import textwrap

import pytest
import safetensors.torch

import seqml
from seqml.protocols.resolving import resolve
from seqml.runtime.rehearsal import check_parts
from tests import tiny

MEAN = """
    import torch, seqml
    class Mine(seqml.Protocol):
        class Options(seqml.ProtocolOptions):
            rate: float = 0.25
            {option}
        def setup(self):
            self.weights, self.state, self.model = torch.zeros(()), [], None
        def steps(self):
            return 6
        def step(self):
            self.state.append(self.steps_done)
            self.weights = self.weights + self.options.rate * (8 - self.weights)
            return float(8 - self.weights)
        def score(self, split):
            gap, seen = 8 - self.weights, sum(self.state)
            return {{"gap": gap, "size": len(split), "seen": seen, "draw": torch.rand(())}}
        {more}
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def settings(more="", option=""):
        (tmp_path / "mine.py").write_text(textwrap.dedent(MEAN.format(more=more, option=option)))
        return {"protocol": "mine:Mine"}

    return settings


def test_it_is_trained_logged_and_scored_on_both_splits(mine):
    result = seqml.train(mine() | {"rate": 0.5})
    assert result.config == {"protocol": "mine:Mine", "rate": 0.5}
    assert result.curves == {"step": [5, 6], "loss": [(4 + 2 + 1 + 0.5 + 0.25) / 5, 0.125]}
    figures = {name: value for name, value in result.metrics.items() if "draw" not in name}
    assert figures == {"gap": 0.125, "size": 4, "seen": 15, "val_gap": 0.125, "val_size": 3, "val_seen": 15}
    assert safetensors.torch.load(result.weights) == {"weights": 7.875}


def test_its_id_and_its_draws_follow_its_settings_its_seed_and_its_code(mine):
    first, default = seqml.train(mine()), seqml.train(mine() | {"rate": 0.25})
    others = [
        seqml.train(mine() | {"seed": 1}),
        seqml.train(mine() | {"rate": 0.1}),
        seqml.train(mine("x = 1")),
    ]
    assert (first.trial_id, first.metrics) == (default.trial_id, default.metrics)
    assert len({each.trial_id for each in (first, *others)}) == 4
    assert others[0].metrics["draw"] != first.metrics["draw"]


def test_it_resumes_with_the_bits_of_an_unbroken_trial(mine, examples):
    tiny.run_and_resume(mine())
    tiny.run_and_resume({"protocol": "sine:Sine", "steps": 4, "width": 4})


ENCODED = """
    import torch, seqml
    class Mine(seqml.Protocol):
        def setup(self):
            self.encoder = torch.nn.Linear(300, 300).requires_grad_(False)
            self.average, self.losses = torch.nn.Parameter(torch.zeros(()), False), []
        def steps(self):
            return 3
        def step(self):
            self.losses.append(self.average.add_(self.encoder.bias[0]).clone())
            return self.losses[-1]
        def score(self, split):
            return {"average": self.average}
"""


def test_its_frozen_weights_are_stored_apart_and_saved_only_if_they_change(mine, tmp_path):
    settings, saved = mine(), []
    (tmp_path / "mine.py").write_text(textwrap.dedent(ENCODED))
    result = tiny.run_and_resume(settings)
    tiny.result(settings, checkpoints=tiny.Checkpoints(0, saved.append, pytest.fail))
    assert max(len(result.weights), len(saved[-1].state)) < 300 * 300 < len(result.frozen_weights)
    weights = safetensors.torch.load(result.weights) | safetensors.torch.load(result.frozen_weights)
    with pytest.warns(UserWarning, match="the tensors that losses held"):
        model = resolve(settings).load_model(weights, 0, None, "cpu")
    assert model.average == result.metrics["average"] == pytest.approx(3 * model.encoder.bias[0].item())


def test_the_example_learns_to_adapt(examples):
    untrained, trained = (seqml.train({"protocol": "sine:Sine", "steps": steps}) for steps in (0, 300))
    assert trained.metrics["error"] < 0.8 * untrained.metrics["error"]


@pytest.mark.parametrize("more", ["step = lambda self: torch.inf", "score = lambda *_: {'gap': torch.nan}"])
def test_a_loss_or_a_leading_metric_that_is_not_finite_is_divergence(mine, more):
    result = seqml.train(mine(more))
    assert (result.status, result.metrics) == ("diverged", {})


@pytest.mark.parametrize(
    ("more", "option", "message"),
    [
        ("def step(self): pass", "", r"step\(\) should return the loss, as one number; got None"),
        ("def step(self): return 1 / 0", "", r"mine.py, line \d+: ZeroDivisionError"),
        ("def steps(self): return 1e3", "", r"steps\(\) should return a whole number"),
        ("def score(self, split): return 1.0", "", r"score\(\) should return a dict"),
        ("def score(self, split): return {'gap': [1, 2]}", "", r"score\(\)\['gap'\] should be one number"),
        ("def score(self, split): return {'seed': 1}", "", "own use for the name seed"),
        ("def score(self, split): return {'rate': 1}", "", "own use for the name rate"),
        ("def score(self, split): return {'top-1': 1}", "", "letters, digits and _ only"),
        ("lower_is_better = 'gap'", "", "lower_is_better should be a list of"),
        ("lower_is_better = ['gab']", "", "lower_is_better should be a list of"),
        ("lower_is_beter = ['gap']", "", "Did you mean 'lower_is_better'"),
        ("del score", "", "Mine has to define score"),
        ("", "method: str = 'maml'", "own use for the key method"),
    ],
)
def test_the_plan_refuses_a_protocol_that_breaks_the_contract(mine, more, option, message):
    with pytest.raises(seqml.InputError, match=message):
        check_parts(resolve(mine(more, option)), {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rat": 1}, "rat: unknown key. Did you mean 'rate'"),
        ({"rate": "fast"}, "^rate: should be a valid number"),
        ({"ways": 3}, "ways: applies to no trial here"),
        ({"protocol": "domain"}, "Did you mean 'domains'"),
    ],
)
def test_its_keys_are_checked(mine, settings, message):
    with pytest.raises(seqml.InputError, match=message):
        seqml.train(mine() | settings)
