"""What the server draws for a browser, and the plan that the editor asks for."""

import html
import json
import re

import pytest

import tune
from tests.tune.service.serving import ODD
from tests.tune.sweeps import DOMAINS, TASKS, real, scripted, sweep_of
from tune.analysis.sweep_results import read_results
from tune.records.status import Counts, Running, Status
from tune.service import listing, results_pages, trial_page
from tune.service.charts import BOTTOM, LEFT, RIGHT, TOP, charts
from tune.service.listing import Column, Row
from tune.service.selection import select
from tune.storage.store import Store

SWEEP = sweep_of(grid={"method": ["sequential", "er"]}, seeds=2)


def test_every_route_needs_the_token(front):
    routes = results_pages.router.routes + trial_page.router.routes
    codes = {front.anonymous.request(*route.methods, route.path).status_code for route in routes}
    assert codes == {401}


def test_the_plan_is_the_dry_runs_and_is_confined(front, cli, out):
    plan = front.http.post("/api/plans", json=SWEEP).json()
    assert plan["cells"] + plan["notes"] == cli("sweep", SWEEP, "--dry-run").out.splitlines()
    assert (len(plan["cells"]), plan["question"], plan["replaces"], out.exists()) == (2, None, False, False)
    refusal = front.http.post("/api/plans", json=sweep_of(DOMAINS | {"method": "mine:Mine"}))
    assert (refusal.status_code, "does not import" in refusal.json()["detail"]) == (422, True)


def test_check_refuses_what_submit_refuses_in_the_same_words(front):
    front.client.submit(SWEEP)
    bodies = {
        json.dumps(SWEEP | {"name": "t", "resources": {"cpus": 8}}): (422, None),
        json.dumps(SWEEP | {"seeds": 3}): (409, None),
        "trial:\n  depth:1\n  ways: 2\n": (422, 2),
    }
    for body, expected in bodies.items():
        plan, submission = (front.http.post(f"/api/{route}", content=body) for route in ("plans", "sweeps"))
        assert (plan.status_code, plan.json().get("line")) == expected
        assert (plan.status_code, plan.json()) == (submission.status_code, submission.json())


def test_an_earlier_version_has_every_page_and_nothing_to_resume(front, runner):
    runner.trial = lambda job: scripted(job, status="failed" if job.seed else "done")
    trial_id = tune.sweep(SWEEP).trials["trial_id"][0]
    tune.sweep(sweep_of(seeds=[7]))
    assert "seeds from 2 to [7]" in front.http.get("/sweeps/s@1/parts/versions").text
    page = front.http.get("/sweeps/s@1").text
    assert ("an earlier version of" in page, "2 done, 2 failed" in page, "/resume" in page) == (
        True,
        True,
        False,
    )
    for part in ("parts/tables", "parts/cells", "parts/trials", "parts/export", f"trials/{trial_id}"):
        assert "60.00" in front.http.get(f"/sweeps/s@1/{part}").text
    assert "seeds: 2" in front.http.get("/new?sweep=s@1").text
    assert front.http.get("/sweeps/s@2").status_code == 404


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("lr=1e-5", "a"),
        ("LR=0.00001", "a"),
        ("1e-5", "a"),
        ("method.strength=10", "a"),
        ("method.strength=1e3", "c"),
        ("10", "a"),
        ("acc=60", "ab"),
        ("method=er", "b"),
        ("er", "bc"),
        ("ways=5", "c"),
        ("lr=", "abc"),
        ("1234", "b"),
        ("acc=60 ewc", "a"),
        ("absent=1", ""),
    ],
)
def test_the_filter_matches_numbers_by_value(query, kept):
    rows = {
        "a": ["ewc", "1e-05", "10", "60.00 ± 1.20", ""],
        "b": ["er", "0.001", "100", "60.00", "1234abcd"],
        "c": ["anchored-er", "", "1,000", "6.00", "ways=5 shots=1"],
    }
    headings = ["method", "lr", "method.strength", "ACC", "name"]
    assert "".join(select(rows, headings, rows.get, query, "")) == kept


def test_every_table_has_that_filter(front, runner):
    tune.sweep(sweep_of(grid={"lr": [1e-5, 1e-3], "steps": [10, 100]}))
    for part in ("tables", "cells", "trials"):
        page = front.http.get(f"/sweeps/s/parts/{part}", params={"q": "lr=1e-5 steps=10"}).text
        assert re.findall(r'data-heading="(?:lr|steps)"><span>(.*?)<', page) == ["10", "1e-05"]


def test_a_trials_page_has_its_result_and_keeps_text_as_text(front, out, runner):
    runner.trial = lambda job: scripted(job, status="failed" if job.seed else "done")
    done, failed = tune.sweep(sweep_of(variants={ODD: {}}, seeds=2)).trials["trial_id"]
    (out / "trials" / failed / "output.txt").write_text("<i>printed")
    page = front.http.get(f"/sweeps/s/trials/{done}").text
    assert re.findall(r'%\)">([\d.]+)</td>', page) == ["60.0", "50.0", "70.0"]
    assert "<dt>BWT</dt><dd>-10.00</dd>" in page
    page += front.http.get(f"/sweeps/s/trials/{failed}").text
    assert all(text in html.unescape(page) for text in (ODD, "it broke", "<i>printed"))
    assert "<b>" not in page and "<i>" not in page
    (Store(out).trial(done).path / "scores.json").write_text("{")
    assert "scores.json is damaged" in front.http.get(f"/sweeps/s/trials/{done}").text
    assert front.http.get("/sweeps/s/trials/abcd").status_code == 404


def test_the_pages_of_a_users_protocol_have_its_metrics(front, out, runner, examples):
    runner.trial = real
    [trial] = tune.sweep(sweep_of({"protocol": "sine:Sine", "steps": 1})).trials.to_dict("records")
    page = front.http.get(f"/sweeps/s/trials/{trial['trial_id']}").text
    assert f"<dt>error</dt><dd>{trial['error']:.4g}</dd>" in page
    assert '<section id="matrix" class="card" hidden>' in page
    for part in ("tables", "trials", "cells"):
        assert f">{trial['error']:.4g}<" in front.http.get(f"/sweeps/s/parts/{part}").text


def test_a_list_of_ten_thousand_is_filtered_sorted_and_paged():
    statuses = ["cancelled" if n // 20 == 1 else "pending" for n in range(10_000)]
    rows = [Row(f"t{n}", status, [f"t{n}"], [str(n or ""), str(n % 20)]) for n, status in enumerate(statuses)]
    content = json.dumps([[Column("ACC", ".2f"), Column("seed")], rows, 0]).encode()
    running = [Running(trial_id="t77", name="", fraction=0, seconds=0)]
    status = Status(name="s", state="running", counts=Counts(), total=0, fraction=0, running=running)

    def keys(query="", sort="", page=1):
        return [row.key for row in listing.page_of(content, "trials", status, query, sort, page).rows]

    assert keys(sort="ACC") == [f"t{n}" for n in range(1, 51)]
    assert (keys(sort="-ACC")[0], keys(sort="-ACC", page=999)[-2:]) == ("t9999", ["t1", "t0"])
    assert keys("seed=1", page=2)[:2] == ["t1001", "t1021"]
    assert (keys("Running"), keys("cancelled seed=3"), keys("absent")) == (["t77"], ["t23"], [])


@pytest.mark.parametrize(
    "values", [[1.5], [0, 0], [-3, 1e-9, 2e7], [1e-320, 2e-320], [1, float("nan"), 1e308], range(5000)]
)
def test_a_curve_stays_within_its_chart_and_ends_at_its_last_value(values):
    [chart] = charts([{"total_step": n + 1, "loss": value} for n, value in enumerate(values)])
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in chart.line)
    assert chart.last == [value for value in values if value < 1e100][-1]
    assert 0 < len(chart.line) <= 600
    assert len({text for _, text in chart.y_ticks}) == len(chart.y_ticks) > 1


def test_a_long_matrix_shows_the_rows_that_were_scored(front, out, runner):
    matrix = [[50.0 if t % 25 == 24 or i == t else None for i in range(t + 1)] for t in range(100)]
    runner.trial = lambda job: scripted(job, matrix)
    [trial_id] = tune.sweep(sweep_of(TASKS | {"eval_length": 100, "score_every": 25})).trials["trial_id"]
    page = front.http.get(f"/sweeps/s/trials/{trial_id}").text
    assert re.findall(r"<tr><th>(\d+)</th>", page) == ["1", "25", "50", "75", "100"]
    assert "<td></td>" not in page


def test_pages_of_a_rung_whose_matrix_has_gaps(front, out, runner):
    runner.trial = lambda job: scripted(job, [[60.0], [None, 70.0], [40.0, 50.0, 80.0]])
    trial = DOMAINS | {"domains": [{"name": "synthetic-shapes", "slices": 3}], "score_every": 3, "steps": 7}
    search = {"space": {"lr": [0.1, 0.2]}, "sampler": "grid", "halving": {"min_steps": 5}}
    first = tune.sweep(sweep_of(trial, search=search)).trials["trial_id"][0]
    page = front.http.get(f"/sweeps/s/trials/{first}").text
    assert re.findall(r"<td[^>]*>([\d.]*)</td>", page)[:6] == ["60.0", "", "70.0", "40.0", "50.0", "80.0"]
    assert "lr=0.1 steps=5 seed=0" in page
    columns, rows, _ = json.loads(listing.encode(read_results(Store(out), "s"), "trials"))
    place = [column[0] for column in columns].index("steps")
    assert [Row(*row).texts[place] for row in rows] == ["5", "5", "7"]
