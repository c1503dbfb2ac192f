"""A trial does not depend on what ran before it in the process, and leaves the process as it was."""

import pickle
import random

import numpy as np
import pytest
import torch

import seqml
from seqml import torch_flags
from seqml.protocols.resolving import resolve
from tests import tiny
from tests.seqml.test_trial import global_state

COUNTING = """
    open("imports", "a").write("x")
    Pace = enum.Enum("Pace", {"SLOW": "slow", "FAST": "fast"})
    class Mine(seqml.Method):
        seen = []
        class Options(seqml.MethodOptions):
            pace: Pace = Pace.FAST
            marks: list[int] = [1]
        def report(self):
            import mine
            self.seen.append(0)
            self.options.marks.append(0)
            return {"seen": [len(mine.Mine.seen), len(self.options.marks), self.options.pace is Pace.FAST]}
"""
ONCE = [[1, 2, True], [2, 3, True], [3, 4, True]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def train(settings):
    return seqml.train(settings, {name: tiny.dataset(name, 17) for name in settings["domains"]}, device="cpu")


def test_each_call_of_train_imports_once(folder):
    settings = tiny.own_method(folder, COUNTING)
    assert [train(settings).curves["seen"] for _ in range(2)] == [ONCE, ONCE]
    assert (folder / "imports").read_text() == "xx"


def test_one_config_serves_many_trials_with_an_import_each(folder):
    settings = tiny.own_method(folder, COUNTING)
    config = resolve(settings)
    for own in (config, config, None):
        own = own or pickle.loads(pickle.dumps(config))
        assert tiny.run_trial(own, 0, tiny.data_for(config)).curves["seen"] == ONCE
    assert (folder / "imports").read_text() == "xxx"
    assert resolve(settings) == config != resolve(settings | {"method.pace": "slow"})


def test_a_trial_that_fails_has_used_its_import_too(folder):
    def stop(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    settings = tiny.own_method(folder, COUNTING)
    with pytest.raises(KeyboardInterrupt):
        tiny.result(settings, progress=stop)
    assert tiny.result(settings).curves["seen"] == ONCE


def test_global_generators_follow_the_seed_and_are_put_back(folder):
    text = """
        torch.manual_seed(5)
        class Mine(seqml.Method):
            def report(self):
                return {"drawn": [random.random(), np.random.rand(), torch.rand(())]}
    """
    settings, before = tiny.own_method(folder, text), global_state()
    first = train(settings).curves["drawn"]
    assert global_state() == before
    random.random(), np.random.rand(), torch.rand(())
    assert train(settings).curves["drawn"] == first
    assert (np.array(train(settings | {"seed": 1}).curves["drawn"]) != first).all()


FLIPS = """(
    torch.set_default_dtype(torch.float64), torch.set_default_device("meta"), torch.set_num_threads(3),
    torch.use_deterministic_algorithms(True, warn_only=True), torch.autograd.set_detect_anomaly(True),
    torch.set_float32_matmul_precision("medium"), setattr(torch.backends.mkldnn, "enabled", False),
    setattr(torch.backends.cudnn, "benchmark", True), setattr(torch.backends.cudnn, "deterministic", True),
    setattr(torch.backends.cudnn, "allow_tf32", False),
)"""


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this torch compiles nothing")
def test_torch_compiles_no_operation_during_a_trial_and_may_again_afterwards(folder):
    report = "return {'compiles': torch.backends.python_native.triton.enabled}"
    result = train(tiny.own_method(folder, f"class Mine(seqml.Method):\n def report(self): {report}"))
    assert set(result.curves["compiles"]) == {False}
    assert torch.backends.python_native.triton.enabled


@pytest.mark.parametrize(("on_import", "in_setup"), [(FLIPS, ""), ("", FLIPS)], ids=["import", "setup"])
def test_torchs_switches_are_put_back(folder, on_import, in_setup):
    text = f"{on_import}\nclass Mine(seqml.Method):\n def setup(self):\n  {in_setup}\n  raise EOFError"
    before, weights = torch_flags.positions(), train(tiny.DOMAINS).weights
    with pytest.raises(EOFError):
        train(tiny.own_method(folder, text))
    assert torch_flags.positions() == before
    assert None not in before.values()
    assert (torch.ones(1).dtype, torch.ones(1).is_cpu) == (torch.float32, True)
    assert train(tiny.DOMAINS).weights == weights
