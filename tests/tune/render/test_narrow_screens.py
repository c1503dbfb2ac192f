"""Tables at 80 columns, and the report at 390 pixels."""

import io
import re
from types import SimpleNamespace

import pytest
from PIL import Image
from rich.cells import cell_len

import tune
from tests.tune.service.serving import Browser
from tests.tune.sweeps import DOMAINS, scripted, sweep_of
from tune.render.report.figures import SavedFigure
from tune.render.report.writing import make_report

TWENTY = ["synthetic-shapes", "synthetic-colours", "synthetic-textures", "synthetic-shapes"] * 5
MATRIX = [[10 + t + i / 100 for i in range(t + 1)] for t in range(20)]
NAMES = [
    f"名前 backbone=pretrained backbone.model=microsoft/resnet-{depth} frozen=true" for depth in (18, 50)
]


@pytest.fixture
def wide(cli):
    def trial(job):
        level = job.config.steps + job.seed * job.config.steps / 7 + (job.config.domains[0] == TWENTY[0])
        if (job.seed, job.config.steps) == (2, 3):
            return scripted(job, status="failed")
        return scripted(job, [[value + level for value in row] for row in MATRIX])

    cli.runner.trial = trial
    variants = {name: {"steps": n + 1} for n, name in enumerate([*NAMES, "short"])}
    grid = {"domains": [TWENTY, TWENTY[1:] + TWENTY[:1]]}
    cli("sweep", sweep_of(variants=variants, grid=grid, baseline={"variant": NAMES[0]}, seeds=3))


def grids(text):
    """The rows of each table, up to its legend or caption."""
    assert max(map(cell_len, text.splitlines())) <= 80
    return [re.findall(r"^\S.*  .*\d.*$", part, re.M) for part in re.split(r"─+\n", text)[1:]]


def test_a_row_stays_on_its_line_and_nothing_is_lost(cli, wide, monkeypatch):
    views = ["--metrics=all", "--effects", "--orders"]
    narrow = "".join(cli("table", "s", view).out for view in views)
    monkeypatch.setenv("COLUMNS", "2000")
    whole = "".join(cli("table", "s", view).out for view in views)
    assert all(grids(narrow))
    assert not re.search(r"^ +\S.*  \S.*\n(?!─)", narrow, re.M)
    texts = {
        text.replace(" ", "")
        for rows in re.findall(r"─+\n((?:.*  .*\n)+)", whole)
        for text in re.split(r"  +|\n", rows)
    }
    assert len(texts) > 8
    assert {text for text in texts if text not in re.sub(r"\s", "", narrow)} == set()


def test_the_matrix_of_20_domains(cli, monkeypatch):
    scores, config = {"matrix": MATRIX}, DOMAINS | {"domains": TWENTY}
    result = SimpleNamespace(trial_id="a", status="done", seconds=1, config=config, scores=scores, metrics={})
    monkeypatch.setattr("seqml.train", lambda *_, **__: result)
    found = {}
    for rows in grids(cli("train", "protocol=domains").out):
        for number, name, *values in (row.split() for row in rows if row[0].isdigit()):
            found.setdefault((int(number), name), []).extend(map(float, values))
    assert list(found) == list(enumerate(TWENTY, start=1))
    assert list(found.values()) == [pytest.approx(row) for row in MATRIX]


@pytest.mark.slow
@pytest.mark.skipif(not all(Browser.PROGRAMS), reason="Chromium is not installed")
def test_the_report_on_a_phone(wide, tmp_path):
    Image.new("RGB", (1120, 500)).save(png := io.BytesIO(), "png")
    page = make_report(tune.load("s")._sweep, [SavedFigure("a", "A", "", png.getvalue(), b"")])
    (tmp_path / "page.html").write_bytes(page)
    with Browser() as browser:
        metrics = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get((tmp_path / "page.html").as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") == 390
        assert browser.execute_script("return document.images[0].getBoundingClientRect().right") <= 390
        assert re.search(r"\[a\] \d\d\.\d\d ±", browser.text())
        table = browser.find_element("css selector", ".wide")

        def edges(scrolled):
            browser.execute_script("arguments[0].scrollLeft = arguments[1]", table, scrolled)
            shot = Image.open(io.BytesIO(table.screenshot_as_png)).convert("L")
            return [shot.getpixel((x, 4)) < 220 for x in (1, shot.width - 2)]

        assert (edges(0), edges(9999)) == ([False, True], [True, False])
