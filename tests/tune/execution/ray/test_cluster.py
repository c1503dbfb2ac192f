"""`--address`, on real Ray nodes on loopback. The tests share a head, and each adds nodes of its own."""

import re
import shutil
import socket
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from tests import cards
from tests.seqml.data import makers
from tests.tune.cluster import cluster_with_head
from tests.tune.execution.ray import probes
from tests.tune.execution.ray.probes import ScriptedQueue, probe
from tests.tune.lab import HELD_AT, PLACES, STEERED, Lab, once_each
from tests.tune.processes import ROOT, can_cover, eventually
from tests.tune.sweeps import DOMAINS, stored
from tune.execution.ray import run
from tune.records.jobs import Launch, Resources

pytestmark = [pytest.mark.ray, pytest.mark.slow]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The lab's folder has the data, its cache, the methods and the store. No node but the head sees it."""
    lab = Lab(tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("public") / "steering")
    watch = {"STEERING": str(lab.steering), "PRIVATE": str(lab.folder)}
    with cluster_with_head(**watch) as cluster:
        lab.environment |= cluster.membership | {"SEQML_CACHE": str(lab.folder / "cache")}
        yield SimpleNamespace(lab=lab, cluster=cluster, watch=watch, join=f"--address={cluster.address}")


@pytest.fixture(scope="module")
def story(head):
    """A second node joins with two CPUs, runs three sweeps, and is killed in the middle of the third."""
    lab, story = head.lab, SimpleNamespace()
    guide = (ROOT / "docs/own-method.md").read_text()
    method, sweep = (re.search(f"```{kind}\n(.*?)```", guide, re.DOTALL)[1] for kind in ("python", "yaml"))
    (lab.folder / "guide").mkdir()
    (lab.folder / "guide/anchor.yaml").write_text(sweep)
    for name in "ab":
        for split in ("train", "val", "test"):
            classes = [f"{name}-{split}-{number}" for number in range(5)]
            makers.write(lab.folder / "data" / name / split, makers.class_files(classes, count=3))
    lab.write(trial=STEERED | {"domains": ["a", "b"]}, seeds=5)

    with head.cluster.node("far", 2, hide=lab.folder, **head.watch) as kill:
        story.guides = []
        for text in (method, method.replace("strength / 2", "strength * 3")):
            (lab.folder / "guide/anchor.py").write_text(text)
            # The head has no room for a trial of two CPUs.
            done = lab.run("sweep", "guide/anchor.yaml", "resources.cpus=2", "trial.steps=3", head.join)
            assert done.code == 0, done.err
            story.guides.append(SimpleNamespace(said=done.err, ids=lab.ids("anchor")))

        lab.hold(0, 1, 2)
        with lab.sweep("s", "--data=data", head.join) as process:
            story.held = lab.held(process, 3)
            kill()
            eventually(lambda: process.said().count("lost its worker") == 2 or process.poll() is not None)
            lab.hold()
            story.code, story.said = process.wait(300), process.said()
    return story


def test_both_nodes_run_trials(story):
    assert Counter(step["node"] for step in story.held.values()) == {"head": 1, "far": 2}


@pytest.mark.skipif(not can_cover(), reason="needs a private mount namespace")
def test_the_far_node_sees_neither_data_nor_methods_nor_store(story):
    seen = {step["node"]: set(step["sees"]) for step in story.held.values()}
    assert seen["head"] >= {"data", "cache", "runs", "steered.py", "guide"}
    assert seen["far"] == set()


def test_a_lost_nodes_trials_go_on_elsewhere_from_their_checkpoints(head, story):
    assert story.code == 0, story.said
    assert story.said.count("lost its worker: its node was lost") == 2, story.said
    assert head.lab.steps() == once_each(range(5))
    for seed, held in story.held.items():
        nodes = [step["node"] for step in head.lab.log() if step["seed"] == seed]
        assert nodes == [held["node"] if place < (1, 2) else "head" for place in PLACES]
    head.lab.assert_equal_to_an_unbroken_run(data=head.lab.folder / "data")


def test_the_guides_method_reaches_a_worker_that_lacks_it_and_an_edit_makes_new_trials(head, story):
    before, after = story.guides
    assert [old == new for old, new in zip(before.ids, after.ids, strict=True)] == [True, False, False]
    assert "3 trials, 1 stored, 2 to run" in after.said
    ids, store = {*before.ids, *after.ids}, head.lab.store
    assert {stored(store.root, trial_id)["status"] for trial_id in ids} == {"done"}
    assert len({(store.trials / trial_id / "weights.safetensors").read_bytes() for trial_id in ids}) == 5


def test_a_sweep_that_loses_its_last_fitting_node_stops_and_keeps_its_checkpoint(head):
    lab = head.lab
    lab.write("last", seeds=[9], resources={"cpus": 2})
    lab.hold(9)
    with head.cluster.node("last", 2, **head.watch) as kill, lab.sweep("last", head.join) as process:
        lab.held(process, 1)
        kill()
        assert process.wait(300) == 1
    assert "error: Ray has lost every node that has 2 CPUs and 0 GPUs" in process.said()
    assert lab.store.trial(*lab.ids("last")).checkpoint().fraction == HELD_AT


def test_a_gpu_that_no_node_has_is_refused_at_once(head):
    head.lab.write("gpu", DOMAINS, resources={"gpus": 0.5})
    done = head.lab.run("sweep", "gpu.yaml", "--address=auto", RAY_ADDRESS=head.cluster.address)
    assert done.code == 2
    assert re.search(r"asks for 1 CPU and 0.5 GPUs.* 1 CPU and 0 GPUs.* use --wait-for-nodes", done.err)


def test_a_sweep_that_yields_its_last_place_frees_it(head, monkeypatch):
    class Outranked(ScriptedQueue):
        counts = 0

        def claim(self, claim):
            if not self.results:
                return [claim]
            self.counts += 1
            self.freed = not psutil.pid_exists(self.results["first"].provenance["worker"])
            if self.freed or self.counts > 20:
                self.script.clear()
            return [replace(claim, workers=1), claim]

    for name, value in head.cluster.membership.items():
        monkeypatch.setenv(name, value)
    queue = Outranked(probe("first", probes.look), 3600, probe("never", probes.look))
    run(queue, Resources(), Launch(address=head.cluster.address))
    assert queue.freed


@pytest.fixture(scope="module")
def gpus(head, tmp_path_factory):
    """A sweep waits for nodes. The first has a card that torch cannot use, and the second two good ones."""
    folder = tmp_path_factory.mktemp("gpus")
    coming = [("v100", 1, 1), ("gpus", 16, 2)]

    class Autoscaled(ScriptedQueue):
        def note(self, text):
            if coming and (not self.notes or "no more trials" in text):
                nodes.enter_context(head.cluster.node(*coming.pop(0)))
            super().note(text)

    data = probes.mapped_datasets(folder)
    queue = Autoscaled(
        *(probe(f"small-{n}", probes.share_a_node, folder, 4, datasets=data) for n in range(12)),
        probe("large", probes.fill_the_card, folder / "large", 1),
        probe("huge", probes.fill_the_card, folder / "huge", 99),
        *(probe(f"later-{n}", probes.fill_the_card, folder / "later", 0) for n in range(6)),
    )
    with ExitStack() as nodes, pytest.MonkeyPatch.context() as patch:
        for name, value in head.cluster.membership.items():
            patch.setenv(name, value)
        run(queue, Resources(gpus=0.5), Launch(address=head.cluster.address, wait_for_nodes=True))
    return SimpleNamespace(notes=queue.notes, results=queue.results, folder=folder)


def test_a_sweep_waits_for_a_node_then_packs_its_gpus_and_keeps_one_copy_of_the_data(gpus):
    assert gpus.notes[0] == "Waiting for a node that has 1 CPU and 0.5 GPUs for a trial"
    trials = [gpus.results[f"small-{n}"].provenance for n in range(12)]
    assert Counter({trial["worker"]: trial["card"] for trial in trials}.values()) == {"0": 2, "1": 2}
    assert {trial["device"] for trial in trials} == {"cuda"}
    [(file, _)] = {trial["place"] for trial in trials}
    assert "plasma" in file


def test_a_node_whose_card_torch_cannot_use_is_named_and_left_out_and_fails_no_trial(gpus):
    [note] = [note for note in gpus.notes if "no more trials" in note]
    assert f"GPU 0 of {socket.gethostname()}: {cards.NO_KERNEL} {cards.CAPABILITY}" in note
    assert "resources.gpus=0" in note
    assert sum("torch cannot use" in note for note in gpus.notes) == 2
    assert [name for name, result in gpus.results.items() if result.status != "done"] == ["huge"]
    assert len(gpus.results) == 20


def test_a_trial_that_finds_its_card_full_goes_on_from_its_checkpoint_with_a_card_to_itself(gpus):
    assert "large: its GPU ran out of memory. It will go on with a whole GPU" in gpus.notes
    large = gpus.results["large"].provenance
    assert large["from"].state == b"x"
    others = [each.provenance for name, each in gpus.results.items() if name not in ("large", "huge")]
    beside = [other for other in others if other["start"] < large["end"] and large["start"] < other["end"]]
    assert large["card"] not in {other["card"] for other in beside}


def test_a_trial_that_does_not_fit_a_whole_card_fails_in_torchs_words(gpus):
    assert gpus.results["huge"].error == f"OutOfMemoryError: {cards.FULL}"
    assert (gpus.folder / "huge").read_text() == "xx"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("edited", "has other seqml code than this one"), ("broken", "cannot load seqml: No module named")],
)
def test_a_node_with_another_seqml_is_refused(head, tmp_path, name, complaint):
    for package in ("seqml", "tune"):
        shutil.copytree(ROOT / package, tmp_path / package)
    if name == "edited":
        with (tmp_path / "seqml/protocols/metrics.py").open("a") as file:
            file.write("CHANCE = 0\n")
    else:
        (tmp_path / "tune/execution/ray/worker.py").unlink()
    head.lab.write(name, DOMAINS, resources={"cpus": 2})
    with head.cluster.node(name, 2, PYTHONPATH=str(tmp_path)):
        done = head.lab.run("sweep", f"{name}.yaml", head.join)
    assert done.code == 2, done.err
    assert re.search(rf"The node .*127.0.0.1.* {complaint}.* Install the same seqml on every node", done.err)
    assert head.lab.tables(name).trials["status"].tolist() == ["pending"]


def test_a_wrong_token_and_a_closed_port_are_named(head):
    head.lab.write("shut", DOMAINS)
    done = head.lab.run("sweep", "shut.yaml", head.join, RAY_AUTH_TOKEN="0" * 64)
    assert (done.code, "needs its token" in done.err) == (2, True), done.err
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        done = head.lab.run("sweep", "shut.yaml", f"--address={address}")
    assert (done.code, f"Cannot reach a Ray cluster at {address}" in done.err) == (2, True), done.err


def test_the_service_refuses_a_cluster_without_the_jobs_api(head):
    done = head.lab.run("serve", "--port=0", head.join)
    assert (done.code, "has no Jobs API" in done.err) == (2, True), done.err
