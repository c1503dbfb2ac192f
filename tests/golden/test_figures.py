import json
from pathlib import Path

import pytest

from tests.golden.figures import CASES, moved

RECORDED = json.loads(Path(__file__).with_name("figures.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_the_figures_are_those_recorded(name):
    assert not moved(RECORDED[name]["figures"], CASES[name]())
