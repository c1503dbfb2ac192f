from pathlib import Path

from tests.golden.interface import interface


def test_all_that_was_released_is_still_offered():
    released = Path(__file__).with_name("interface.txt").read_text().splitlines()
    assert len(released) > 700
    assert set(released) <= set(interface())
