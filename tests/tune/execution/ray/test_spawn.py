"""Trials whose processes are spawned, as they are on macOS."""

import pytest

from tests.tune.execution.ray.probing import ProbeLab, probe
from tests.tune.sweeps import DOMAINS
from tune.execution.ray.channel import HUGE

pytestmark = [pytest.mark.ray, pytest.mark.slow]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = ProbeLab(tmp_path_factory.mktemp("spawn"))
    (lab.folder / "tables/deep").mkdir(parents=True)
    (lab.folder / "tables/deep/more.txt").write_text("4")
    reader = probe(protocol="probes:Reader", table="tables/deep/more.txt", folder="tables")
    large = probe("crash_once", protocol="probes:Large", size=HUGE + 1, at=1)
    lab.write_probes({"large": large, "reader": reader, "real": DOMAINS})
    done = lab.run("sweep", "s.yaml", "--checkpoint-seconds=0", SEQML_START_METHOD="spawn")
    assert done.code == 0, done.err
    return lab


def test_a_trial_gets_its_files_in_a_process_that_was_not_forked(lab):
    [seen] = lab.seen("reader")
    assert (seen["text"], "--multiprocessing-fork" in seen["command"]) == ("4 4", True)


def test_it_has_the_bits_of_this_process(lab):
    other = lab.steering / "unbroken"
    lab.write_probes({"real": DOMAINS}, "real")
    [trial_id] = lab.sweep_here("real", other).trials["trial_id"]
    file = f"trials/{trial_id}/weights.safetensors"
    assert (lab.store.root / file).read_bytes() == (other / file).read_bytes()


def test_a_crashed_trial_leaves_its_output_and_goes_on_from_a_large_checkpoint(lab):
    result = lab.results()["large"]
    assert lab.store.trial(result["trial_id"]).output() == "last words"
    assert result["provenance"]["resumed"] == [{"at": pytest.approx(1 / 3)}]
    assert result["metrics"]["intact"] == 1
