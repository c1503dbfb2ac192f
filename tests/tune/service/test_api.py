"""The HTTP API and its clients, on sweeps that are stored or have not begun."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import tune
from seqml import InputError
from tests.tune.service.serving import ODD
from tests.tune.sweeps import DOMAINS, scripted, sweep_of
from tune.monitoring.heartbeat import Heartbeat
from tune.monitoring.status_reader import StatusReader
from tune.records.excerpt import Excerpt
from tune.service.submissions import Submissions
from tune.storage.store import Store

SWEEP = sweep_of(grid={"method": ["sequential", "er"]}, seeds=2)


def test_a_sweep_starts_once_however_often_it_is_sent(front, out):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: front.http.post("/api/sweeps", json=SWEEP), range(3)))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 201]
    assert {(a.json()["state"], a.json()["total"]) for a in answers} == {("starting", 4)}
    assert front.http.post("/api/sweeps", json=SWEEP | {"seeds": 3}).status_code == 409
    assert front.http.get("/api/sweeps/s/table").status_code == 409
    assert front.http.get("/sweeps/s").status_code == 200
    assert [name for name, _ in Submissions(front.submissions.settings).active()] == [
        "s"
    ]  # as a restarted server finds it
    assert front.http.post("/api/sweeps/s/stop").json()["state"] == "stopping"
    assert [submission.stage for _, submission in Submissions(front.submissions.settings).active()] == [
        "stopping"
    ]


def test_a_refusal_is_the_command_lines_own(front, cli, out):
    sweep = sweep_of(DOMAINS | {"stpes": 1})
    remote, local = cli("submit", sweep, "--server", front.url), cli("sweep", sweep)
    assert (remote.code, remote.err) == (2, local.err)
    assert "stpes" in remote.err
    assert not out.exists()


@pytest.mark.parametrize(
    ("body", "parameters", "words"),
    [
        (b"\xff\xfe\xfd", {}, "The sweep file is not YAML"),
        (b"trial: {}\nsedes: 3", {}, "In the sweep file, line 2"),
        (json.dumps(SWEEP), {"name": "../out"}, "cannot be a sweep's name"),
        (json.dumps(SWEEP), {"stale": "x"}, "stale: "),
        (json.dumps(SWEEP), {"override": "trial.method=ewc"}, "trial.method changes no cell"),
        (json.dumps(SWEEP | {"resources": {"gpus": 1}}), {}, "resources: .* has 2 CPUs and 0 GPUs"),
    ],
)
def test_bad_submissions_get_422(front, out, body, parameters, words):
    answer = front.http.post("/api/sweeps", content=body, params=parameters)
    assert answer.status_code == 422
    assert re.search(words, answer.json()["detail"])
    assert not out.exists()


def test_a_file_is_named_and_read_as_on_the_command_line(front, cli):
    Path("my.v2.yaml").write_text(json.dumps({"trial": DOMAINS}) + "\r\n", "utf-16")
    done = cli("submit", "my.v2.yaml", "seeds=3", "--server", front.url)
    assert done.out == f"my.v2: submitted, 3 trials. {front.url}/sweeps/my.v2\n"


def test_names_cannot_leave_the_store(front, out):
    (out / "sweeps").mkdir(parents=True)
    (out / "manifest.json").write_text('{"format": 1, "cells": []}')
    for name in ("%2E%2E", "..%2F..", "%00", "absent"):
        for part in ("", "/table", "/trials", "/logs", "/report"):
            assert front.http.get(f"/api/sweeps/{name}{part}").status_code == 404
        assert front.http.post(f"/api/sweeps/{name}/stop").status_code == 404
    assert not any((out / "sweeps").iterdir())


def test_the_server_gives_what_the_store_does(front, cli, out, runner, monkeypatch):
    runner.trial = lambda job: scripted(job, status="diverged" if job.seed else "done")
    local = tune.sweep(SWEEP, name=ODD)
    pd.testing.assert_frame_equal(front.client.table(ODD), local.summary, check_exact=True)
    pd.testing.assert_frame_equal(front.client.trials(ODD), local.trials, check_exact=True)
    row = front.client.sweeps().iloc[0]
    assert row[["name", "state", "done", "diverged"]].tolist() == [ODD, "finished", 2, 2]
    first = json.loads(front.client.export(ODD, "summary", "json"))[0]
    assert (first["acc_mean"], first["acc_std"]) == (60, None)

    monkeypatch.setenv("SEQML_SERVER", front.url)
    for command in (
        ["status"],
        ["status", ODD],
        ["table", ODD],
        ["table", ODD, "--format=latex"],
        ["table", ODD, "--decimals=1"],
    ):
        assert cli(*command).out == cli(*command, "--out", out).out != ""
    assert cli("table", ODD, "--points").err == cli("table", ODD, "--points", "--out", out).err != ""
    assert pd.read_parquet(cli("table", ODD, "--format=parquet").out.strip()).equals(local.summary)
    report = Path(cli("report", ODD).out.strip())
    assert report.parent == Path.cwd()
    assert "&lt;b&gt;50% &amp;" in report.read_text()
    assert cli("status", "--server", front.url, "--out", out).code == 2


def test_several_sweeps_and_versions_in_one_table(front, cli, out):
    for name, seeds in ((ODD, 1), (ODD, 2), ("s", [5])):
        tune.sweep(SWEEP | {"seeds": seeds}, name=name)
    names = [f"{ODD}@1", "s"]
    assert front.client.table(names).equals(tune.load(names).summary)
    assert front.client.trials(names).equals(tune.load(names).trials)
    for words in (names, names[:1], [ODD, "--versions"]):
        assert cli("table", *words, "--server", front.url).out == cli("table", *words).out != ""
    tune.sweep(SWEEP | {"seeds": [5, 6]}, name="s")
    assert front.client.table(names)["n"].tolist() == [3, 3]
    for other, code in (("absent", 404), ("../s", 404), ("s@7", 422)):
        assert front.http.get("/api/table", params={"sweep": ["s", other]}).status_code == code


def test_the_metrics_of_a_table_can_be_chosen(front, cli):
    cli("sweep", sweep_of())
    table = front.client.table("s", metrics=["forgetting", "worst_acc"])
    assert (table["forgetting_mean"][0], table["worst_acc_mean"][0], "bwt_mean" in table) == (10, 50, False)
    for metrics, text in (
        ("worst_acc", "worst ACC"),
        ("ACC,Worst ACC", "worst ACC"),
        ("wrost", "Choose from: acc, bwt"),
    ):
        command = "table", "s", "--metrics", metrics
        remote = cli(*command, "--server", front.url)
        assert remote == cli(*command) and text in remote.out + remote.err


def test_a_table_follows_the_store(front, runner):
    tune.sweep(SWEEP)
    assert front.client.table("s")["n"].tolist() == [2, 2]
    tune.sweep(SWEEP | {"seeds": 3})
    assert front.client.table("s")["n"].tolist() == [3, 3]


def test_counting_again_reads_no_result_again(out, runner, monkeypatch):
    tune.sweep(SWEEP)
    reader = StatusReader(Store(out), "s")
    first = reader.status()
    monkeypatch.setattr(Store, "trial", None)
    assert reader.status() == first


def test_one_damaged_sweep_hides_no_other(front, out, runner):
    for name in "ab":
        tune.sweep(SWEEP, name=name)
    (out / "sweeps/a/manifest.json").write_text("{")
    damaged, whole = front.client.statuses()
    assert ("is damaged" in damaged.error, whole.state) == (True, "finished")


def test_a_sweep_that_runs_outside_the_service_is_left_alone(front, out, runner):
    tune.sweep(SWEEP)
    with Heartbeat(Store(out).sweep("s")):
        assert front.http.post("/api/sweeps", json=SWEEP).status_code == 409
        assert front.http.post("/api/sweeps/s/stop").status_code == 409


def test_a_long_log_arrives_whole_but_for_a_line_being_written(front, out, runner):
    tune.sweep(SWEEP)
    text = "".join(f"é {number}\n" for number in range(300_000))
    (out / "sweeps/s/log.txt").write_bytes(text.encode() + "é".encode()[:1])
    assert front.client.logs("s") == text


def test_the_client_says_what_is_wrong_with_a_server(front):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"Cannot reach .* Is `seqml serve` running"):
            tune.connect(f"127.0.0.1:{closed.getsockname()[1]}").sweeps()
    with pytest.raises(InputError, match="does not accept this token"):
        tune.connect(front.url, "wrong").sweeps()
    for address in ("ray://127.0.0.1:1", "127.0.0.1:port", "127.0.0.1:99999"):
        with pytest.raises(InputError, match="is not a server's address"):
            tune.connect(address)


def test_a_trials_output_is_served(front, out, cli):
    Store(out).trial("abcdef0123456789").add_output(Excerpt("<b>hello\n"), new_attempt=True)
    assert front.client.trial_logs("abcd") == cli("logs", "abcdef", "--server", front.url).out == "<b>hello\n"
    assert front.http.get("/api/trials/abcd/logs").headers["content-type"].startswith("text/plain")
    codes = [front.http.get(f"/api/trials/{given}/logs").status_code for given in ("ffff", "*", "ab")]
    assert codes == [404, 422, 422]
    with pytest.raises(InputError, match="not a trial's id"):
        front.client.trial_logs("../cluster")
