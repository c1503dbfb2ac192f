"""Two trials that would never end."""

import re

import pytest

from tests.tune.execution.ray.probing import ProbeLab, probe
from tune.records.excerpt import KEPT, Excerpt

pytestmark = [pytest.mark.ray, pytest.mark.slow]

TOO_LATE = "it ran past resources.time_limit (3 s)"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = ProbeLab(tmp_path_factory.mktemp("limit"))
    lab.write_probes({"hangs": probe("hang", at=1), "floods": probe("flood")})
    done = lab.run("sweep", "s.yaml", "resources.time_limit=3", "--checkpoint-seconds=0")
    assert done.code == 1, done.err
    return lab


def test_the_time_limit_ends_a_trial_that_hangs_in_native_code_and_says_where(lab):
    result = lab.results()["hangs"]
    assert re.fullmatch(rf"probes\.py:\d+ in hang: {re.escape(TOO_LATE)}", result["error"])
    assert "in hang\n    ctypes.PyDLL(None).system(" in result["traceback"]
    assert "multiprocessing" not in result["traceback"]
    assert lab.run("logs", result["trial_id"], "--out=runs").out.startswith("about to hang\n[failed] ")
    assert lab.store.trial(result["trial_id"]).checkpoint()
    assert not lab.survivors("hangs")


def test_a_trial_that_prints_without_end_is_neither_blocked_nor_kept_whole(lab):
    result = lab.results()["floods"]
    output = Excerpt.parse(lab.store.trial(result["trial_id"]).output())
    assert output.head.startswith("first\nxxx")
    assert len(output.head + output.tail) == 2 * KEPT
    assert output.skipped > 20 * KEPT
    assert result["error"].endswith(TOO_LATE)
