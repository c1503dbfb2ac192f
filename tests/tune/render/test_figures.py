"""What figures draw and say, for sweeps that are awkward to draw."""

import io
import math
from dataclasses import replace
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text
from PIL import Image

import tune
from seqml import InputError
from tests.tune.sweeps import DOMAINS, TASKS, scripted, sweep_of
from tune.render.report.figures import draw, draw_figures
from tune.render.report.figures.style import fit, styled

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

    def by_name(sweep=None):
        if sweep:
            tune.sweep(sweep)
        return {each.name: each for each in draw_figures(tune.load("s")._sweep)}

    with styled():
        yield by_name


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


def costly(job):
    """ACC depends on the method, the order and the seed, and the costs on the method."""
    settings = job.config.flat()
    rank = ["sequential", "ewc", "er", "joint"].index(settings["method"])
    level = 50 + 10 * rank + job.seed * (1 + 2 * KINDS.index(settings["domains"][0])) + settings["shots"] - 1
    result = scripted(job, [[level, level]] if rank == 3 else [[level + 5], [level, level]])
    costs = {"cost.compute": 1000 * (1 + rank), "cost.memory": [0, 0, 20, 9000][rank]}
    curves = {"step": [1, 1], "domain": [0, 1], "loss": [level, level]}
    return replace(result, metrics=result.metrics | costs, curves=curves)


def looks_in(figure):
    legend = figure.legends[0]
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): (line.get_color(), line.get_marker()) for text, line in entries}


def points_in(axes):
    return [tuple(line.get_xydata()[0]) for line, _, _ in axes.containers]


METHODS = {"method": ["sequential", "ewc", "er", "joint"], "domains": {"permutations": KINDS[:2]}}


def test_a_method_is_one_point_for_all_orders_and_keeps_its_look_and_name(drawn, runner):
    runner.trial = costly
    figures = drawn(sweep_of(grid=METHODS, seeds=3, names={"er": "Ours"}))
    compute, memory = figures["acc-against-cost"].figure.axes
    assert points_in(compute) == [(1000, 52), (2000, 62), (3000, 72), (4000, 83)]
    assert [x for x, _ in points_in(memory)] == [0, 0, 20, 9000]
    assert compute.containers[0][2][1].get_segments()[0][:, 1].tolist() == [50, 54]
    assert figures["training-curves"].figure.axes[0].lines[2].get_ydata().tolist() == [72, 72]
    looks = looks_in(figures["acc-against-cost"].figure)
    assert (list(looks), len({*looks.values()})) == (["sequential", "ewc", "Ours", "joint"], 4)
    assert looks_in(figures["acc-against-bwt"].figure) == looks_in(figures["training-curves"].figure) == looks
    assert looks_in(figures["by-order"].figure).items() < looks.items()
    rows = figures["by-method"].figure.axes[0]
    assert [tick.get_text() for tick in rows.get_yticklabels()] == list(looks)
    assert [(line.get_color(), line.get_marker()) for line, _, _ in rows.containers] == [*looks.values()]


def test_a_method_that_lacks_an_order_has_no_point_and_takes_no_other_look_along(drawn, runner):
    def trial(job):
        failing = job.config.method == "ewc" and job.config.domains[0] == KINDS[1]
        return scripted(job, status="failed") if failing else costly(job)

    runner.trial = trial
    figures = drawn(sweep_of(grid=METHODS | {"shots": [1, 2]}))
    assert "“ewc shots=1”" in figures["acc-against-cost"].caption
    looks, lines = (looks_in(figures[name].figure) for name in ("acc-against-cost", "by-shots"))
    assert list(lines) == ["sequential", "er", "joint"]
    assert looks == {f"{name} shots={shots}": look for name, look in lines.items() for shots in (1, 2)}
    assert looks_in(figures["by-order"].figure)["er shots=2"] == lines["er"]
    one, two = figures["acc-against-cost"].figure.legends[0].legend_handles[:2]
    assert one.get_markerfacecolor() != two.get_markerfacecolor()


def test_a_method_that_ran_in_fewer_orders_is_not_averaged_like_the_others(drawn, runner):
    runner.trial = made_up
    orders = [KINDS, KINDS[::-1], [*KINDS[1:], KINDS[0]]]
    variants = {
        name: {"method": name, "grid": {"domains": orders[:n]}} for name, n in (("ewc", 3), ("er", 2))
    }
    names = looks_in(drawn(sweep_of(variants=variants))["acc-against-bwt"].figure)
    assert [name.split()[0] for name in names] == ["ewc", "er", "er"]


def test_the_best_of_many_cells_differ_without_colour(out, runner):
    runner.trial = lambda job: scripted(job, [[60.0], [50.0, 50.0 + 30 * (job.config.steps % 4 == 0)]])
    sweep = tune.sweep(sweep_of(grid={"steps": list(range(1, 41))}))._sweep
    with styled():
        lines = next(draw_figures(sweep)).figure.legends[0].legend_handles
    assert len({(line.get_marker(), line.get_markerfacecolor() == "white") for line in lines}) == 24


def test_one_figure_is_saved_in_the_reports_style_with_users_text_as_text(out, runner):
    runner.trial, names = costly, {"sequential": "_50% $a^{b$ & $c$", "ewc": "名前 \U00016800"}
    sweep = tune.sweep(sweep_of(grid={"method": ["sequential", "ewc"]}, names=names))._sweep
    with matplotlib.rc_context({"font.size": 30, "pdf.fonttype": 3, "savefig.dpi": 10}):
        figure = draw(sweep, "acc-against-cost")
        figure.savefig(pdf := io.BytesIO(), format="pdf")
        figure.savefig(png := io.BytesIO(), format="png")
        assert figure._repr_png_().startswith(b"\x89PNG")
    assert (b"/Type3" in pdf.getvalue(), Image.open(png).width) == (False, 7 * 160)
    assert {tick.get_size() for tick in figure.axes[0].get_xticklabels()} == {9}
    assert [text.replace("\\$", "$") for text in looks_in(figure)] == [*names.values()]
    with pytest.raises(InputError, match="Its figures are acc-against-bwt, acc-against-cost, "):
        draw(sweep, "cost")


def test_long_names_keep_both_ends():
    assert fit(f"1{LONG}2", 1).startswith("1WIDE") and fit(f"1{LONG}2", 1).endswith("2")
    assert fit(f"1{LONG}2", 1).count("\n") < 5
