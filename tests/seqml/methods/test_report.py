"""What `Method.report` leaves in the training curves."""

import json

import pytest

from seqml.errors import InputError
from tests import tiny


@pytest.fixture
def curves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(report):
        text = f"""
            Level = enum.IntEnum("Level", "LOW HIGH")
            class Mine(seqml.Method):
                def setup(self):
                    self.seen, self.loop = [], []
                    self.loop.append(self.loop)
                def report(self):
                    self.seen.append(self.domain)
                    return {report}
        """
        return tiny.result(tiny.own_method(tmp_path, text)).curves

    return of


def test_keys_that_come_and_go_stay_aligned(curves):
    found = curves("[{'a': 1}, {'b': 2}, {'a': 3}][self.domain]")
    assert (found["domain"], found["a"], found["b"]) == ([0, 1, 2], [1, None, 3], [None, 2, None])


def test_reserved_keys_are_stored_apart(curves):
    keys = ("loss", "step", "domain", "format")
    own = {f"method.{key}": [7, 7, 7] for key in keys}
    assert curves(f"dict.fromkeys({keys}, 7)") == tiny.result(tiny.DOMAINS).curves | own


def test_values_are_copied_as_plain_json(curves):
    found = curves(
        "{'seen': self.seen, 4: np.float32(0.5), "
        "'deep': {np.int64(1): (torch.ones(1), np.arange(2), Level.HIGH, np.True_), None: np.str_('x')}}"
    )
    assert (found["seen"], found["4"]) == ([[0], [0, 1], [0, 1, 2]], [0.5] * 3)
    assert repr(found["deep"][0]) == "{'1': [[1.0], [0, 1], 2, True], 'null': 'x'}"
    assert repr(json.loads(json.dumps(found))) == repr(found)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ("None", r"report\(\) should return a dict; got a NoneType"),
        ("{'a': {'b': {1}}}", r"report\(\)\['a'\]\['b'\] holds a set"),
        ("{'a': torch.ones(2) * 1j}", r"\['a'\] holds a complex"),
        ("{'a': 10**5000}", r"\['a'\] cannot be stored"),
        ("{'a': self.loop}", r"\['a'\] holds itself"),
        ("{self: 1}", "a key of report.* holds a Mine"),
        ("{1: 0, '1': 0}", "both be stored as '1'"),
        ("{'loss': 0, 'method.loss': 0}", "both be stored as 'method.loss'"),
    ],
)
def test_an_odd_value_fails_the_trial_by_name(curves, report, message):
    with pytest.raises(InputError, match=message):
        curves(report)
