"""The HTML report and its figures."""

import shutil
import tracemalloc
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import tune
from tests.tune.sweeps import DOMAINS, TASKS, real, scoring, scripted, stored, sweep_of
from tune.render.report.figures import draw_figures
from tune.render.report.figures.series import Palette
from tune.render.report.figures.style import styled
from tune.render.report.figures.trials import draw_matrices
from tune.render.report.writing import write_report

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pre = [], "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "pre" and data.strip():
            self.pre.append(data)


@pytest.fixture
def reporting(runner, monkeypatch):
    monkeypatch.setattr("tune.execution.controller.write_report", write_report)


def figures():
    with styled():
        return {each.name: each.figure for each in draw_figures(tune.load("s")._sweep)}


def test_a_sweep_ends_with_a_whole_report_that_repeats_it(cli, out, reporting):
    cli.runner.trial = real
    search = {"sampler": "grid", "maximize": ["val_acc", "val_bwt"], "space": {"lr": [0.01, 0.1]}}
    variants = {
        "tasks": TASKS | {"grid": {"length": [1, 2]}},
        "domains": DOMAINS | {"grid": {"method": ["joint", "block-lr"]}, "search": search},
    }
    run = cli("sweep", {"name": "s", "variants": variants}, "seeds=2")
    path = out / "sweeps/s/report.html"
    assert f"Report: {path}" in run.out
    page = Page(path)
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "h2"]
    assert sections == ["findings", "tables", "figures", "failures", "provenance", "repeat"]
    addresses = [value for _, own in page.tags for key, value in own.items() if key in ("src", "href")]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    names = {
        *("accuracy-along-sequence", "decay-fits", "tau-against-length", "block-rates"),
        *(
            "search-history",
            "pareto-front",
            "by-length-tasks",
            "by-method-domains",
            "acc-against-cost-domains",
        ),
        *(f"{name}-{protocol}" for name in ("acc-against-bwt", "accuracy-matrix") for protocol in variants),
        *(f"training-curves-{protocol}" for protocol in variants),
    }
    found = {file.name: file.read_bytes()[:4] for file in (out / "sweeps/s/figures").iterdir()}
    assert found == {f"{n}.{e}": start for n in names for e, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"))}
    assert sum(tag == "img" for tag, _ in page.tags) == len(names)
    assert "too few to tell" in page.text
    trials = tune.load("s").trials
    assert stored(out, trials["trial_id"][0])["provenance"]["data"]["synthetic-shapes"] in page.text

    assert page.pre[0] == (out / "sweeps/s/sweep.yaml").read_text()
    written, jobs = path.stat().st_mtime_ns, len(cli.runner.jobs)
    assert cli(*page.pre[1].split()[1:]).code == 0
    assert (len(cli.runner.jobs), path.stat().st_mtime_ns) == (jobs, written)


def test_the_figures_show_the_stored_numbers(out, runner):
    runner.trial = real
    tables = tune.sweep(sweep_of(TASKS, grid={"length": [1, 2]}, seeds=2))
    scores = [stored(out, trial_id, "scores.json") for trial_id in tables.trials["trial_id"][2:]]
    drawn = figures()
    for axes, name in zip(drawn["accuracy-along-sequence"].axes, ("mean_curve", "first_curve"), strict=True):
        assert axes.lines[1].get_ydata() == pytest.approx(np.mean([own[name] for own in scores], 0))
    matrix = drawn["accuracy-matrix"].axes[1].images[0].get_array()
    assert matrix[-1].tolist() == pytest.approx(np.mean([own["matrix"][-1] for own in scores], 0))
    assert matrix.mask[0, 1]
    point = drawn["acc-against-bwt"].axes[0].containers[1][0].get_xydata()[0]
    assert point == pytest.approx(tables.summary[["bwt_mean", "acc_mean"]].iloc[1].to_numpy())
    line = drawn["by-length"].axes[0].containers[0][0]
    assert list(line.get_ydata()) == pytest.approx(tables.summary["acc_mean"].to_numpy())
    amplitudes = drawn["tau-against-length"].axes[1].lines[0].get_ydata()
    assert np.isfinite(amplitudes).any()
    assert amplitudes == pytest.approx(tables.decay["tau_amplitude"].to_numpy(), nan_ok=True)


@pytest.mark.parametrize("layers", [0, 2, 50])
def test_the_block_rates_of_any_number_of_layers(out, runner, layers):
    rates = np.linspace(0, 1e-3, 4 * layers * 2).reshape(4, layers, 2)
    curves = {"step": [1, 2, 1, 2], "domain": [0, 0, 1, 1], "rates": rates.tolist()}
    runner.trial = lambda job: replace(scripted(job), curves=curves)
    tune.sweep(sweep_of(DOMAINS | {"method": "block-lr", "heads": "none"}))
    drawn = figures()
    assert ("block-rates" in drawn) == bool(layers)
    if layers:
        axes = drawn["block-rates"].axes[0]
        shown = axes.collections[0].get_array() if layers == 50 else [n.get_ydata() for n in axes.lines[:2]]
        assert np.array(shown) == pytest.approx(1000 * rates.mean(2).T)


def test_users_text_stays_text(cli, out):
    names = ["<script>alert(1)</script>", "_50% $a^{b$ & 名前", "=1+1 {{ 7 * 7 }}"]
    cli.runner.trial = scoring(lambda s: s["steps"] * 8)
    variants = {name: {"steps": n + 1} for n, name in enumerate(names)}
    cli("sweep", sweep_of(variants=variants, baseline={"variant": names[0]}, seeds=3) | {"name": "<b>s"})
    assert cli("report", "<b>s").code == 0
    page = Page(out / "sweeps/<b>s/report.html")
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert all(name in page.text for name in [*names, "<b>s"])


def test_a_sweep_in_progress(cli, out):
    pages = []

    def trial(job):
        pages.append(Page(write_report(tune.load("s")._sweep)).text)
        return scripted(job, status="failed" if job.config.lr == 0.2 else "done")

    cli.runner.trial = trial
    cli("sweep", sweep_of(grid={"lr": [0.1, 0.2, 0.3]}))
    assert all("This sweep is not finished" in page for page in pages)
    assert "No cell is complete" in pages[0]
    assert "ACC is 60.00 for lr=0.1" in pages[2]
    assert all(text in pages[2] for text in ("1 trial failed", "it broke", "lr=0.2, seed 0"))


def test_a_changed_sweep_keeps_its_old_report_apart(cli, out, reporting):
    cli("sweep", sweep_of(grid={"lr": [0.1, 0.2]}))
    cli("sweep", sweep_of())
    assert (out / "sweeps/s/history/1/figures/by-lr.pdf").exists()
    assert not (out / "sweeps/s/figures/by-lr.pdf").exists()
    assert "2 cells" in Page(out / "sweeps/s/history/1/report.html").text


def test_a_store_that_was_copied_without_its_large_files(cli, out):
    cli.runner.trial = real
    cli("sweep", sweep_of(TASKS, seeds=2))
    shutil.copytree(out, "copy", ignore=shutil.ignore_patterns("scores.json", "curves.json", "weights.*"))
    assert cli("report", "s", "--out", "copy").code == 0
    assert "Decay fits" in Page(out.parent / "copy/sweeps/s/report.html").text


def test_an_unknown_sweep(cli):
    run = cli("report", "nothing")
    assert (run.code, "There is no sweep 'nothing'" in run.err) == (2, True)


def test_effects_are_left_out_only_where_they_repeat_the_baseline(cli, monkeypatch):
    monkeypatch.setattr("tune.render.report.figures._saved", lambda drawing, form: b"")
    cli.runner.trial = scoring(lambda s: s["steps"] * 8 + s["lr"])
    for rates, shown in (([0.1], False), ([0.1, 0.7], True)):
        cli("sweep", sweep_of(grid={"steps": [1, 2, 3], "lr": rates}, baseline={"steps": 1}, seeds=3))
        text = Page(write_report(tune.load("s")._sweep)).text
        assert "ACC minus the baseline's" in text
        assert ("Effects on ACC" in text) == shown


def test_the_matrix_of_joint_training_has_no_row_for_a_domain(out, runner):
    runner.trial = real
    tune.sweep(sweep_of(DOMAINS, grid={"method": ["sequential", "joint"]}))
    sequential, joint = figures()["accuracy-matrix"].axes[:2]
    assert sequential.get_yticklabels()[0].get_text().endswith(" 1")
    assert [tick.get_text() for tick in joint.get_yticklabels()] == ["all at once"]
    assert {name[-18:] for name in DOMAINS["domains"]} <= {text.get_text() for text in joint.texts}


def test_the_figures_memory_does_not_grow_with_the_trials(out, runner):
    def peak(seeds):
        sweep = tune.sweep(sweep_of(TASKS, seeds=seeds))._sweep
        tracemalloc.start()
        try:
            assert [each.name for each in draw_matrices(sweep, Palette(sweep.cells))] == ["accuracy-matrix"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    runner.trial = lambda job: scripted(job, [[50.5] * (t + 1) for t in range(200)])
    peak(1)  # loads the fonts
    assert peak(8) < 1.3 * peak(2)
