"""Follows docs/tutorial.md from top to bottom, on small images and with shorter trials."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tune
from tune.cli import main

pytestmark = [pytest.mark.ray, pytest.mark.slow]

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)
"""A fenced block, and the name of its file if the sentence before it ends with one."""
SHRINK = ["trial.steps=2", "trial.eval_tasks=4", "trial.image_size=8", "trial.depth=1", "trial.filters=4"]
FEWEST_CLASSES, FEWEST_IMAGES = map(int, re.search(r"at least (\d+) classes of (\d+) images", PAGE).groups())


def make_images(text):
    """Fill each folder under images/ that the text names."""
    rng = np.random.default_rng(0)
    for domain in set(re.findall(r"images/\w+", text)):
        for number in range(FEWEST_CLASSES):
            (folder := Path(domain, f"class-{number}")).mkdir(parents=True)
            pattern = rng.integers(0, 64, (8, 8, 3), np.uint8)
            for index, noise in enumerate(rng.integers(0, 192, (FEWEST_IMAGES, 8, 8, 3), np.uint8)):
                Image.fromarray(pattern + noise).save(folder / f"{index}.png")


@pytest.fixture
def outputs(tmp_path, monkeypatch, capsys):
    """What each `seqml` command and each Python snippet printed, in the page's order."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')  # a worker takes seconds to start
    make_images(PAGE)

    def run(command):
        command, _, target = command.partition(" > ")
        words = shlex.split(command, comments=True)
        monkeypatch.setattr(sys, "argv", words + SHRINK * (words[1] == "sweep"))
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == 0, printed.err
        if target:
            Path(target).write_text(printed.out)
        return printed.out + printed.err

    found = []
    for name, language, text in BLOCK.findall(PAGE):
        if name:
            Path(name).write_text(text)
        elif language == "sh":
            found += map(run, re.findall(r"^seqml .*", text.replace("\\\n", ""), re.M))
        elif language == "python":
            exec(text, {})
            found.append(capsys.readouterr().out)
    return found


def test_the_tutorial_leads_to_a_papers_table(outputs):
    version, data, dry_run, first, train, second, points, _, frame = outputs
    assert version.startswith("seqml ")
    assert re.search(r"^val +5 ", data, re.M)
    assert re.search(r": done in .*after learning", train, re.S)

    counts = re.findall(r"^forgetting: .* to run$", PAGE, re.M)
    assert len(counts) == 2
    assert counts[0] in dry_run
    assert counts[1] in second
    assert re.search(r"^er +[\d.]+ ± [\d.]+[↑↓]? +-?[\d.]+ ± [\d.]+[↑↓]? +3", first, re.M)
    assert "ACC minus the baseline's (method=sequential)" in first
    assert points.count("* the chosen point") == 1

    methods = ["sequential", "er", "cooling:Cooling"]
    tables = tune.load("forgetting")
    assert list(tables.summary["method"]) == methods
    assert tables.summary["complete"].all()
    assert sorted(tables.points["method.factor"]) == [0.03, 0.1, 0.3]
    assert all(method in frame for method in methods)

    latex = Path("table.tex").read_text()
    assert all(re.search(rf"^.*{method} &.*\\pm", latex, re.M) for method in methods)
    made = re.findall(r"`(runs/[\w/-]+\.\w+)`", PAGE)
    assert len(made) >= 3
    assert [path for path in made if not Path(path).is_file()] == []
