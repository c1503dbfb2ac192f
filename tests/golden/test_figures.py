"""Numbers move only with a revision, and only code that has passed that check counts as unedited."""

import json
import shutil

import pytest

from seqml.methods.er import ER
from seqml.protocols.resolving import resolve
from seqml.runtime import revisions
from seqml.runtime.seal import SEAL, edits, logic_hash
from tests.golden.figures import CASES, TRIALS, moved
from tests.golden.record import FILE, raised, update

RECORDED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_the_figures_are_those_recorded(name):
    assert RECORDED[name]["raised"] == raised(name), "run `make seal`"
    assert not moved(RECORDED[name]["figures"], CASES[name]())


def test_figures_that_move_are_recorded_only_under_a_new_revision(monkeypatch):
    cases = {name: CASES[name] for name in ("protonet er", "protonet agem")}
    monkeypatch.setattr(ER, "loss", lambda self, batch, loss=ER.loss: 1.0001 * loss(self, batch))
    assert update(RECORDED, cases) == (RECORDED, ["protonet er"])
    monkeypatch.setitem(revisions.CORRECTIONS, "method er", ["its loss was too small"])
    record, refused = update(RECORDED, cases)
    assert (refused, [name for name in record if record[name] != RECORDED[name]]) == ([], ["protonet er"])


def test_every_corrected_part_is_one_that_a_golden_trial_uses():
    used = {part for settings in TRIALS.values() for part in revisions.revisions(resolve(settings))}
    assert revisions.CORRECTIONS.keys() <= used
    # Data, networks, protocols, five kinds of part, and cases.
    assert len(used) == 2 + 2 + 2 + 4 + 4 + 19 + 4 + 3 + 5


def test_the_code_is_sealed():
    assert edits() is None, "seqml/ has changed: run `make seal` before you ship it"


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("\n", "\r\n", False),
        ("1e-8", "1e-8  # as in torch\n\n# A remark.", False),
        ("Advance `moments`", "Advance,\n    in place, `moments`", False),
        ("1e-8", "1e-7", True),
        ('["t"]', '["# t"]', True),
    ],
)
def test_only_code_counts_as_an_edit(tmp_path, old, new, edited):
    shutil.copy(SEAL.with_name("optim.py"), path := tmp_path / "optim.py")
    before = logic_hash(tmp_path)
    assert old in path.read_text()
    path.write_bytes(path.read_text().replace(old, new).encode())
    (tmp_path / "optim-checkpoint.py").write_text("x = 1")
    assert (logic_hash(tmp_path) != before) == edited
