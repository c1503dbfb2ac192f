"""An error says where its key was written."""

import pytest

from tune.planning.plan import make_plan
from tune.records.errors import SweepError
from tune.spec.sweep_file import open_sweep

FILE = """\
name: s
trial:
  protocol: domains
  domains: [synthetic-shapes]
  image_size: 16
  learner:
    name: anil
    inner_lr: 0.1
  method.name: block-lr
  method.blocks: 2
grid:
  lr: [0.1, 0.2]
variants:
  one shot: &one
    shots: 1
  v0.5:
    <<: *one
    steps: {times: 0.5}
    grid:
      queries: [2]
    search:
      maximize: val_acc
      space:
        weight_decay:
          low: 0.1
          high: 0.3
seeds: 1
baseline:
  variant: one shot
resources:
  cpus: 1
"""


def refusal(folder, text, *overrides):
    (folder / "s.yaml").write_text(text)
    with pytest.raises(SweepError) as caught:
        make_plan(open_sweep(folder / "s.yaml", overrides), None, download=False)
    return caught.value


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("name: s", "name: a/b"),
        ("synthetic-shapes", "nowhere"),
        ("image_size: 16", "image_size: 4"),
        ("image_size: 16", "image_sise: 16"),
        ("name: anil", "name: anl"),
        ("inner_lr: 0.1", "inner_lr: fast"),
        ("block-lr", "blok"),
        ("blocks: 2", "blocks: 7"),
        ("blocks: 2", "bloks: 2"),
        ("[0.1, 0.2]", "[0.1, -1]"),
        ("[0.1, 0.2]", "{distribution: normal}"),
        ("shots: 1", "shots: 0"),
        ("shots: 1", "ways: 500"),
        ("times: 0.5", "times: 0"),
        ("queries: [2]", "queries: []"),
        ("val_acc", "val_tau"),
        ("high: 0.3", "high: big"),
        ("seeds: 1", "seeds: 0"),
        ("seeds: 1", "sedes: 1"),
        ("seeds: 1", "seeds: 1: 2"),
        ("variant: one shot", "varient: one shot"),
        ("cpus: 1", "cpus: -1"),
    ],
)
def test_the_line(tmp_path, right, wrong):
    line = FILE[: FILE.index(right)].count("\n") + 1
    error = refusal(tmp_path, FILE.replace(right, wrong, 1))
    assert (error.line, error.override) == (line, None), error
    assert f"s.yaml, line {line}" in str(error)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("name: s", "name:s", "a colon and a space"),
        ("protocol: domains", "protocol:domains", "a colon and a space"),
        ("protocol: domains", "protocol domains", "a colon and a space"),
        ("image_size: 16", "image_size:16", "a colon and a space"),
        ("image_size: 16", "image_size 16", "a colon and a space"),
        ("method.blocks: 2", "method.blocks 2", "a colon and a space"),
        ("lr: [0.1, 0.2]", "lr:[0.1, 0.2]", "grid must be a mapping"),
        ("shapes]", "shapes", "the [ that opens here is not closed"),
        ("0.2]", "0.2}", "the [ that opens here is not closed"),
        ("0.5}", "0.5", "the { that opens here is not closed"),
        ("cpus: 1", "cpus: [1", "the [ that opens here is not closed"),
        ("0.2]", "0.2]]", "closes nothing"),
        ("name: anil", "name: 'anil", "quote that opens here is not closed"),
        ("name: anil", 'name: "anil\n    other: "x"', "quote that opens here is not closed"),
        ("[synthetic", '["synthetic', "quote that opens here is not closed"),
        ("[synthetic-shapes]", '["a" "b",\n    "c"]', "comma is missing"),
        ("  method.blocks", "    method.blocks", "not indented like"),
        ("  image_size", "    image_size", "not indented like"),
        ("  image_size", " image_size", "not indented like"),
        ("name: anil", "name: *anil*", "in quotes"),
        ("name: anil", 'name: "C:\\data"', "single quotes"),
    ],
)
def test_faulty_yaml_is_blamed_where_the_fault_begins(tmp_path, right, wrong, words):
    line = FILE[: FILE.index(right)].count("\n") + 1
    error = refusal(tmp_path, FILE.replace(right, wrong, 1))
    assert (error.line, words in str(error)) == (line, True), error


@pytest.mark.parametrize("override", ["lr=0.1,-1", "trial.method={blocks: 0}", "trial.shots=3", "seeds=[1,"])
def test_an_override_is_blamed_rather_than_the_line_that_it_replaces(tmp_path, override):
    error = refusal(tmp_path, FILE, override)
    assert (error.line, error.override) == (None, override)
    assert str(error).endswith(f"In the override: {override}")


def test_a_methods_name_does_not_replace_its_options(tmp_path):
    assert refusal(tmp_path, FILE.replace("blocks: 2", "blocks: 0"), "trial.method=block-lr").line == 10
