"""`--address`, on real Ray nodes on loopback. The tests share a head, and each adds nodes of its own."""

import os
import re
import shutil
import signal
import socket
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests import cards
from tests.seqml.data import makers
from tests.tune.cluster import cluster_with_head
from tests.tune.execution.ray.probing import MACHINE, ProbeLab, copies, living, probe, ray_program, until
from tests.tune.lab import HELD_AT, PLACES, STEERED, once_each
from tests.tune.processes import ROOT, can_cover, eventually
from tests.tune.sweeps import DOMAINS, stored

pytestmark = [pytest.mark.ray, pytest.mark.slow]

GRACE = "from tune.execution.ray import pool; pool.GRACE_SECONDS = {}"
WAITING = "Waiting for a node that has 1 CPU and 0.5 GPUs for a trial"
UNUSABLE = f"torch cannot use GPU 0 of {socket.gethostname()}: {cards.NO_KERNEL}"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The lab's folder has the data, its cache, the methods and the store. No node but the head sees it."""
    lab = ProbeLab(tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("public") / "steering")
    watch = {"STEERING": str(lab.steering), "PRIVATE": str(lab.folder)}
    with cluster_with_head(**watch) as cluster:
        lab.environment |= cluster.membership | {"SEQML_CACHE": str(lab.folder / "cache")}
        yield SimpleNamespace(lab=lab, cluster=cluster, watch=watch, join=f"--address={cluster.address}")


@pytest.fixture(scope="module")
def story(head):
    """A second node joins with two CPUs, runs three sweeps, and is killed in the middle of the third."""
    lab, story = head.lab, SimpleNamespace()
    guide = (ROOT / "docs/extending.md").read_text()
    method, sweep = (re.search(f"```{kind}\n(.*?)```", guide, re.DOTALL)[1] for kind in ("python", "yaml"))
    (lab.folder / "guide").mkdir()
    (lab.folder / "guide/anchor.yaml").write_text(sweep)
    for name in "ab":
        for split in ("train", "val", "test"):
            classes = [f"{name}-{split}-{number}" for number in range(5)]
            makers.write(lab.folder / "data" / name / split, makers.class_files(classes, count=3))
    lab.write(trial=STEERED | {"domains": ["a", "b"]}, seeds=5)

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
            patch.delenv(name, raising=False)
        far = head.cluster.node("far", 2, hide=lab.folder, OMP_DISPLAY_ENV="VERBOSE", **head.watch)
        kill = stack.enter_context(far)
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


def test_a_node_keeps_one_copy_of_the_images(story):
    [(file, _, writeable)] = {tuple(step["images"]) for step in story.held.values() if step["node"] == "far"}
    assert "plasma" in file and not writeable


def test_openmp_spins_only_briefly_on_a_node_that_does_not_say(head, story):
    logs = "".join(path.read_text() for path in head.cluster.folder.rglob("worker-*.err"))
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", logs)) == {"1000"}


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


def test_two_sweeps_divide_the_cluster_and_no_trial_is_interrupted(head):
    """The earlier one has no work at first, since the test holds its trials' locks as a third sweep would."""
    lab = head.lab
    lab.write_probes(copies("earlier", 3, probe("wait", "never")), "earlier")
    lab.write_probes(copies("later", 200, probe("sleep", 0.5)), "later")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQML_REHEARSAL", "1")
        ids = lab.sweep_here("earlier", lab.steering / "other").trials["trial_id"]
    locks = [lab.store.trial(trial_id).lock() for trial_id in ids]
    with lab.sweep("earlier", head.join) as earlier:
        until(earlier, lambda: "Waiting for another sweep" in earlier.said())
        with lab.sweep("later", head.join) as later:
            [first, *_] = lab.begun(later, "later")
            for lock in locks:
                lock.release()
            lab.begun(earlier, "earlier")
            until(later, lambda: "Waiting for its turn" in later.said() and not living(first["worker"]))
            begun = len(lab.seen("later", "begun"))
            assert len(lab.seen("later")) == begun
            with head.cluster.node("second", 1, **head.watch):
                lab.begun(later, "later", begun + 3)
                assert len(lab.seen("earlier", "begun")) == 1
                assert "lost" not in earlier.said() + later.said()


@pytest.fixture(scope="module")
def gpus(head):
    """A sweep waits for nodes. The first has a card that torch cannot use, and the second two good ones.

    Further sweeps meet the first node alone, and then both until the good one is lost.
    """
    lab, seen = head.lab, SimpleNamespace()
    trials = {
        **copies("small", 12, probe("meet", "small", 4)),
        "large": probe("fill_the_card", 1, cards.FULL, at=1),
        "huge": probe("fill_the_card", 99, cards.FULL),
        **copies("after", 6, probe("fill_the_card", 0, cards.FULL)),
    }
    lab.write_probes(trials, "gpus", resources={"gpus": 0.5})
    lab.write_probes(copies("kept", 3, probe("wait", "never", at=1)), "kept", resources={"gpus": 1})
    lab.write_probes({"refused": probe()}, "refused", resources={"gpus": 0.5})
    waits = head.join, "--wait-for-nodes"

    def node(card, cpus, gpus):
        return nodes.enter_context(head.cluster.node(card, cpus, gpus, CARD=card, **MACHINE, **head.watch))

    with ExitStack() as nodes:
        with lab.sweep("gpus", *waits) as process:
            until(process, lambda: WAITING in process.said())
            node("v100", 1, 1)
            until(process, lambda: "no more trials" in process.said())
            kill = node("working", 16, 2)
            seen.code, seen.said = process.wait(300), process.said()
        with lab.sweep("kept", *waits, first=GRACE.format(0)) as process:
            lab.begun(process, "kept")
            saved = list(map(lab.store.trial, lab.ids("kept")))
            until(process, lambda: "no more trials" in process.said() and any(t.checkpoint() for t in saved))
            kill()
            eventually(lambda: "Waiting for a node" in process.said() or process.poll() is not None)
            os.kill(process.pid, signal.SIGTERM)
            seen.kept = process.wait(120), process.said()
        seen.refused = lab.run("sweep", "refused.yaml", head.join)
        with lab.sweep("refused", *waits, first=GRACE.format(4)) as process:
            seen.given_up = process.wait(300), process.said()
    seen.lab, seen.ids, seen.results = lab, lab.labelled("gpus"), lab.results("gpus")
    return seen


def test_a_sweep_waits_for_a_node_and_then_packs_its_gpus(gpus):
    trials = gpus.lab.seen("small")
    assert Counter({trial["worker"]: trial["card"] for trial in trials}.values()) == {"0": 2, "1": 2}
    assert [trial["device"] for trial in trials] == ["cuda"] * 12


def test_a_node_whose_card_torch_cannot_use_is_named_and_left_out_and_fails_no_trial(gpus):
    [note] = [line for line in gpus.said.splitlines() if "no more trials" in line]
    assert f"{UNUSABLE} {cards.CAPABILITY}" in note and "resources.gpus=0" in note
    assert gpus.said.count("torch cannot use") == 2
    assert [label for label, result in gpus.results.items() if result["status"] != "done"] == ["huge"]
    assert (gpus.code, len(gpus.results)) == (1, 20)


def test_with_no_other_node_the_sweep_stops_and_no_trial_fails(gpus):
    assert gpus.refused.code == 2, gpus.refused.err
    assert f"error: No node is left for a trial, since {UNUSABLE}" in gpus.refused.err
    assert gpus.lab.tables("refused").trials["status"].tolist() == ["pending"]


def test_a_sweep_that_waits_for_nodes_does_not_wait_for_ever_if_none_has_worked(gpus):
    code, said = gpus.given_up
    assert code == 2, said
    assert re.search(f"no more trials.*{WAITING}.*error: No node is left for a trial", said, re.DOTALL)


def test_it_waits_for_a_node_that_has_worked_to_come_back(gpus):
    code, said = gpus.kept
    assert (code, "Waiting for a node" in said) == (143, True), said


def test_a_trial_that_finds_its_card_full_goes_on_from_its_checkpoint_with_a_card_to_itself(gpus):
    trial = f"Trial {gpus.ids['large']}"
    assert f"{trial} lost its worker: its GPU ran out of memory. It will go on with a whole GPU" in gpus.said
    assert gpus.results["large"]["provenance"]["resumed"]
    [large], others = gpus.lab.seen("large"), gpus.lab.seen("small") + gpus.lab.seen("after")
    beside = [other for other in others if other["start"] < large["time"] and large["start"] < other["time"]]
    assert large["card"] not in {other["card"] for other in beside}


def test_a_trial_that_does_not_fit_a_whole_card_fails_in_torchs_words(gpus):
    assert gpus.results["huge"]["error"].endswith(f": OutOfMemoryError: {cards.FULL}")
    assert len(gpus.lab.seen("huge", "begun")) == 2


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


def test_a_sweep_whose_workers_cannot_start_stops_and_keeps_the_log(head, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch is damaged')")
    head.lab.write("damaged", DOMAINS, resources={"cpus": 2})
    with head.cluster.node("damaged", 2, PYTHONPATH=f"{tmp_path}:{ROOT}"):
        done = head.lab.run("sweep", "damaged.yaml", head.join)
    assert (done.code, "error: No worker could start: libtorch is damaged" in done.err) == (1, True), done.err
    assert "libtorch is damaged" in (head.lab.store.root / "sweeps/damaged/ray.log").read_text()


def test_a_wrong_token_and_a_closed_port_are_named(head):
    head.lab.write("shut", DOMAINS)
    done = head.lab.run("sweep", "shut.yaml", head.join, RAY_AUTH_TOKEN="0" * 64)
    assert (done.code, "needs its token" in done.err) == (2, True), done.err
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        done = head.lab.run("sweep", "shut.yaml", f"--address={address}")
    assert (done.code, f"Cannot reach a Ray cluster at {address}" in done.err) == (2, True), done.err


def test_a_sweep_that_loses_its_head_stops_and_keeps_the_log(tmp_path):
    lab = ProbeLab(tmp_path)
    lab.write_probes({"endless": probe("sleep", 3600)})
    with cluster_with_head(STEERING=str(lab.steering)) as cluster:
        lab.environment |= cluster.membership | {"RAY_gcs_rpc_server_reconnect_timeout_s": "2"}
        with lab.sweep("s", f"--address={cluster.address}") as process:
            [endless] = lab.begun(process, "endless")
            ray_program("gcs_server", endless["worker"]).kill()
            assert process.wait(300) == 1, process.said()
    assert "error: Ray " in process.said() and (lab.store.root / "sweeps/s/ray.log").exists()
