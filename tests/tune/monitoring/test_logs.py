"""What trials print, from the trial queue to `seqml logs`."""

import socket
from dataclasses import replace

import pytest

import tune
from tests.tune.sweeps import scripted, sweep_of
from tune.records.excerpt import KEPT, Excerpt
from tune.storage.store import Store


@pytest.fixture
def ids(cli, monkeypatch):
    """Seed 0 prints, and 1 is silent. Seed 2 prints, loses its worker, prints again and fails."""

    def run(queue, resources, launch):
        while job := queue.take():
            if job.seed != 1:
                queue.printed(job, Excerpt(f"seed {job.seed} \x1b[2J\t"))
                queue.printed(job, Excerpt("café"))
                assert cli("logs", job.trial_id[:6], "--out", "runs").out.endswith("café\n")
            if job.seed == 2:
                queue.lost(job, "it crashed")
                queue.printed(job, Excerpt("again\n"))
            result = scripted(job, status="failed" if job.seed == 2 else "done")
            queue.finished(job, replace(result, traceback="Traceback\n"))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    return tune.sweep(sweep_of(seeds=3)).trials["trial_id"].tolist()


def test_a_sweeps_trials_are_shown_under_headings_as_harmless_text(cli, out, ids):
    assert cli("logs", "s", "--out", out).out == (
        f"==> {ids[0]} seed=0 <==\nseed 0 \\x1b[2J\tcafé\n"
        f"==> {ids[2]} seed=2 <==\nseed 2 \\x1b[2J\tcafé\n[another attempt]\nagain\n"
        "[failed] it broke\nTraceback\n"
    )
    assert b"\x1b" not in (out / "trials" / ids[0] / "output.txt").read_bytes()
    assert not (out / "trials" / ids[1] / "output.txt").exists()
    assert "printed nothing" in cli("logs", ids[1], "--out", out).err
    (out / "trials" / ids[1] / "output.txt").write_bytes(b"\xff\x07")
    assert cli("logs", ids[1], "--out", out).out == "\\xff\\x07\n"


def test_the_store_answers_if_no_server_does(cli, ids, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr("tune.service.client.DEFAULT_PORT", deaf.getsockname()[1])
        assert cli("logs", ids[0]).out.startswith("seed 0")
        run = cli("logs", "other")
    assert (run.code, "no sweep 'other'" in run.err, "server" in run.err) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [(["0000aaaa"], "no trial 0000aaaa"), (["../s"], "cannot be a sweep's name"), (["s", "-f"], "--follow")],
)
def test_bad_input(cli, out, arguments, reason):
    run = cli("logs", *arguments, "--out", out)
    assert (run.code, reason in run.err) == (2, True)


def test_the_start_and_the_end_are_kept_and_the_rest_is_counted(out):
    folder, whole = Store(out).trial("abcd"), ""
    for number, size in enumerate([10, KEPT, 5 * KEPT, 7, KEPT // 2]):
        whole += (text := f"{number}é\n" * size)
        folder.add_output(Excerpt().plus(text), new_attempt=False)
    gap = f"\n[{len(whole) - 2 * KEPT:,} characters left out]\n"
    assert folder.output() == whole[:KEPT] + gap + whole[-KEPT:]
