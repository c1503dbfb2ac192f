"""What figures draw and say, for sweeps that are awkward to draw."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.style import context
from matplotlib.text import Text

import tune
from tests.tune.sweeps import DOMAINS, TASKS, scripted, sweep_of
from tune.render.report.figures import draw_figures, lettering
from tune.render.report.figures.style import SETTINGS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph, or a layout that collapsed

LONG = "WIDE-MODEL backbone.model=microsoft/resnet-18 " * 5
KINDS = ["synthetic-shapes", "synthetic-colours", "synthetic-textures"]
SPACE = {
    "lr": {"low": 1e-5, "high": 0.1, "log": True},
    "steps": {"low": 1, "high": 9},
    "meta_batch": [1, 2, 3],
}


def made_up(job):
    """ACC depends on lr alone, and the curves on the seed."""
    settings = job.config.flat()
    size = len(settings.get("domains", ())) or settings["eval_length"]
    level = 100 - 8 * abs(math.log10(settings["lr"]) + 3) - job.seed
    matrix = [[level - 2 * (t - i) for i in range(t + 1)] for t in range(size)]
    domains = range(size) if "domains" in settings else [None]
    curves = {"step": [1, 2] * len(domains), "domain": [d for d in domains for _ in (1, 2)]}
    curves["loss"] = [(1 + job.seed) / step for step in curves["step"]]
    curves["a_penalty_with_a_very_long_name"] = [{"of": 1.2345e-7 * step} for step in curves["step"]]
    if settings.get("method") == "joint":
        matrix, curves = matrix[-1:], curves | {"step": [*range(1, 2 * size + 1)], "domain": [0] * 2 * size}
    result = scripted(job, matrix)
    if "domains" not in settings:
        runs = [result.scores["mean_curve"]] * 2
        result.scores.update(first_curve=runs[0], runs=[{"mean_curve": r, "first_curve": r} for r in runs])
    own = {"a_long_figure_of_the_methods_own": 1.2345e-5 + 1e-9 * level, "parameters": 1e9 + level}
    return replace(result, curves=curves, metrics=result.metrics | own)


@pytest.fixture
def drawn(out, runner):
    runner.trial = made_up

    def draw(sweep=None):
        if sweep:
            tune.sweep(sweep)
        return {each.name: each for each in draw_figures(tune.load("s")._sweep)}

    with context(["default", SETTINGS]):
        yield draw


def collisions(figure):
    """The texts that overlap another, or the figure's edge, as they are rendered."""
    boxes = []
    renderer = RendererAgg(*map(int, figure.bbox.size), figure.dpi)

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            boxes.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw(renderer)
    assert boxes
    outside = [text for text, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    return outside + [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)]


def domains(number):
    return [KINDS[n % 3] for n in range(number)]


AWKWARD = {
    "names": sweep_of(
        DOMAINS | {"domains": domains(7)},
        variants={f"{LONG}{n}": {"method": method} for n, method in enumerate(["joint", "er"])},
    ),
    "numbers": sweep_of(
        DOMAINS | {"domains": domains(20)}, grid={"lr": [1.23451e-5 + n * 1e-10 for n in range(2)]}
    ),
    "search": sweep_of(
        variants={LONG: {}, "short": {"method": "er"}},
        search={"sampler": "random", "trials": 5, "maximize": ["val_acc", "val_bwt"], "space": SPACE},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_no_labels_collide(drawn, name):
    found = {name: collisions(each.figure) for name, each in drawn(AWKWARD[name]).items()}
    assert {"training-curves", "accuracy-matrix", "acc-against-bwt"} < found.keys()
    assert found == {name: [] for name in found}


def test_training_curves_are_means_over_seeds_along_the_domains(drawn):
    loss, own = drawn(sweep_of(seeds=3))["training-curves"].figure.axes
    assert loss.lines[0].get_xydata().tolist() == [[1, 2], [1.5, 1], [2, 2], [2.5, 1]]
    assert own.lines[0].get_ydata() == pytest.approx(1.2345e-7 * np.array([1, 2, 1, 2]))
    assert [tick.get_text() for tick in own.get_xticklabels()] == DOMAINS["domains"]
    assert [edge[0, 0] for edge in loss.collections[0].get_segments()] == [1.5]


def test_the_key_that_decides_the_score_is_the_most_important(drawn):
    from tune.search.importance import importances

    search = {"sampler": "random", "trials": 30, "space": SPACE}
    drawing = drawn(sweep_of(search=search))["key-importance"]
    (axes,) = drawing.figure.axes
    widths = [bar.get_width() for bar in axes.patches]
    assert (axes.get_yticklabels()[0].get_text(), sum(widths)) == ("lr", pytest.approx(1))
    assert widths == list(importances(tune.load("s")._sweep.histories[0]).values())
    assert "too few" not in drawing.caption
    assert "too few points" in drawn(sweep_of(search=search | {"trials": 6}))["key-importance"].caption


def test_captions_name_the_cells_that_are_left_out(drawn, runner, out):
    runner.trial = lambda job: scripted(job, status="failed") if job.config.lr == 0.4 else made_up(job)
    trials = tune.sweep(sweep_of(TASKS, grid={"lr": [0.1, 0.2, 0.4]})).trials
    (out / "trials" / trials["trial_id"][1] / "scores.json").unlink()
    (out / "trials" / trials["trial_id"][1] / "curves.json").unlink()
    captions = {name: each.caption for name, each in drawn().items()}
    assert all("“lr=0.4”" in caption for caption in captions.values())
    assert {name for name, caption in captions.items() if "“lr=0.2”" in caption} == {
        *("accuracy-along-sequence", "decay-fits", "tau-against-length", "accuracy-matrix", "training-curves")
    }


def test_text_is_drawn_in_a_font_that_has_it_or_is_spelt_out():
    """matplotlib's STIX has the first name's letter, which DejaVu Sans lacks. No font has the second's."""
    with context(["default", SETTINGS]):
        sheet = lettering.FittedFigure(3, 1)
        text = sheet.text(0.1, 0.5, sheet.fit("a=\u210a b=\U00016800 Привет", 3))
        assert text.get_text() == "a=\u210a b=[A] Привет"
        assert sheet.finish() == " [A] is “\U00016800”."
        sheet.draw_without_rendering()


def test_long_names_stay_distinct():
    sheet = lettering.FittedFigure(3, 1)
    assert sheet.fit(f"{LONG}1", 1) != sheet.fit(f"{LONG}2", 1)
    assert f"[B] is “{LONG}2”" in sheet.finish()
