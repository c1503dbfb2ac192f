import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from seqml.errors import InputError, Unsavable
from seqml.plugins.assets import Lookup
from seqml.protocols.resolving import resolve, resolve_cell
from seqml.runtime.trial import run_trial
from tests import tiny

GUIDE = (Path(__file__).parents[3] / "docs" / "extending.md").read_text()
EXAMPLE, TOLD_LESS, MIRRORED, *_ = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
SCALED = """
import seqml

class Scaled(seqml.Method):
    class Options(seqml.MethodOptions):
        layers: list[int] = [0]

    def update_trunk(self, gradient):
        from .parts.rates import RATE
        self.descend("trunk", self.trunk, gradient, RATE)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def settings(method, **options):
    return tiny.DOMAINS | {"method": {"name": method, **options}}


@pytest.mark.parametrize("learner", ["protonet", "anil"])
def test_the_guides_method_holds_the_trunk(learner):
    write("anchor.py", EXAMPLE)

    def drift(strength):
        run = tiny.reach(tiny.domains("anchor:Anchor", {"strength": strength}, learner=learner, steps=10), 1)
        return (tiny.reach(run, 1, 10).network.trunk - run.method.anchor).norm()

    assert drift(1e4) < drift(0) / 3
    off = tiny.domains("anchor:Anchor", {"strength": 0}, learner=learner)
    assert tiny.same_network(tiny.finish(off), tiny.finish(tiny.domains(learner=learner)))


def test_the_guides_replay_is_er_with_one_episode_whether_or_not_it_is_told_the_boundaries():
    write("less.py", TOLD_LESS)
    for boundaries in ("known", "hidden"):
        short = {"boundaries": boundaries, "steps": 2, "eval_tasks": 1, "image_size": 9}
        ours = tiny.domains("less:Replay", {"memory_size": 4}, **short)
        er = tiny.domains("er", {"memory_size": 4, "replay_tasks": 1}, **short)
        tiny.close(tiny.finish(ours).network.trunk, tiny.finish(er).network.trunk)


def test_the_guides_router_tells_domains_apart_by_their_colour():
    write("less.py", TOLD_LESS)
    config = resolve(settings("less:ByColour") | {"test_domain": "hidden", "steps": 1, "eval_tasks": 2})
    assert run_trial(config, 0, tiny.tinted(config)).metrics["routing_acc"] == 100


@pytest.mark.parametrize("learner", ["protonet", "anil", "maml", "r2d2"])
def test_the_guides_own_batch_is_trained_on(learner):
    write("mirrored.py", MIRRORED)
    mirrored = tiny.finish(tiny.domains("mirrored:Mirrored", learner=learner))
    assert not tiny.same_network(mirrored, tiny.finish(tiny.domains(learner=learner)))


def test_a_batch_has_the_fields_that_the_guide_lists():
    batch = tiny.domains(meta_batch=4, ways=3, shots=2, queries=5).method.sample()
    fields = {
        "support": (4, 6, 3, 17, 17),
        "query": (4, 15, 3, 17, 17),
        "support_labels": (6,),
        "query_labels": (15,),
        "shots": (2, 2, 2),
        "domain": 0,
        "remembered": False,
    }
    section = GUIDE.partition("## A batch")[2].partition("## A learner")[0]
    values = {name: getattr(batch, name) for name in re.findall(r"^\| `(\w+)`", section, re.MULTILINE)}
    assert {name: getattr(value, "shape", value) for name, value in values.items()} == fields
    assert len(batch) == 4


def test_editing_a_local_import_changes_the_id_and_what_runs():
    write("lab/scaled.py", SCALED)
    write("lab/parts/rates.py", "RATE = 1e-3")
    write("lab/unrelated.py", "")
    first = tiny.result(settings("lab.scaled:Scaled"))
    assert first.weights == tiny.result(tiny.DOMAINS).weights
    write("lab/unrelated.py", "x = 1")
    assert tiny.result(settings("lab.scaled:Scaled")).trial_id == first.trial_id
    write("lab/parts/rates.py", "RATE = 2e-3")
    second = tiny.result(settings("lab.scaled:Scaled"))
    assert second.trial_id != first.trial_id and second.weights != first.weights
    assert "lab" not in sys.modules


def test_where_and_how_the_file_is_saved_does_not_matter(folder):
    write("anchor.py", EXAMPLE)
    (folder / "windows").mkdir()
    (folder / "windows" / "anchor.py").write_text(EXAMPLE, encoding="utf-8-sig", newline="\r\n")
    here, (there, _) = (
        resolve(settings("anchor:Anchor")),
        resolve_cell(settings("anchor.py:Anchor"), Lookup(folder / "windows")),
    )
    assert here.code.sources[0].file != there.code.sources[0].file
    assert (here.flat(), here.code.digest) == (there.flat(), there.code.digest)


def test_a_config_carries_its_code_to_a_process_without_the_files(folder):
    write("lab/scaled.py", SCALED)
    write("lab/parts/rates.py", "RATE = 0.5")
    config = resolve(settings("lab.scaled:Scaled", layers=[1, 2]))
    assert len({config, resolve(config.nested())}) == 1
    (folder / "lab").rename(folder / "gone")
    script = """
import pickle, sys
config = pickle.load(sys.stdin.buffer)
with config.code.importable():
    from lab.parts.rates import RATE
print(config.options.layers, RATE)"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(config), capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == "[1, 2] 0.5"


@pytest.mark.parametrize(
    ("text", "method", "options", "message"),
    [
        (EXAMPLE, "anchor:Anchor", {"strength": "high"}, "method.strength: should be a valid number"),
        (EXAMPLE, "anchor:Anchor", {"strength": -1}, "method.strength: should be greater"),
        (EXAMPLE.replace("strength", "pull"), "anchor:Anchor", {"pul": 1}, "Did you mean 'method.pull'"),
        (EXAMPLE.replace(" = Field(1.0, ge=0)", ""), "anchor:Anchor", {}, "method.strength: needs a value"),
        (EXAMPLE, "anchor:Ankor", {}, "no subclass of seqml.Method named Ankor. Did you mean 'Anchor'"),
        (EXAMPLE, "ankor:Anchor", {}, "there is no ankor.py in"),
        (EXAMPLE, "anchor.Anchor", {}, "as module:Class"),
        (EXAMPLE, "../anchor:Anchor", {}, "should be module:Class"),
        (EXAMPLE, "__main__:Anchor", {}, "a file of its own"),
        (EXAMPLE, "random:Anchor", {}, "is taken"),
        (
            EXAMPLE.replace("(seqml.MethodOptions)", ""),
            "anchor:Anchor",
            {},
            "subclass of seqml.MethodOptions",
        ),
        ("class Anchor: pass", "anchor:Anchor", {}, "no subclass of seqml.Method"),
        ("\ndef broken(:", "anchor:Anchor", {}, "anchor.py, line 2"),
        ("\n\nimport absent_library", "anchor:Anchor", {}, "anchor.py, line 3: ModuleNotFoundError"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_are_named(text, method, options, message):
    write("anchor.py", text)
    with pytest.raises(InputError, match=message):
        resolve(settings(method, **options))


def test_state_that_cannot_be_saved_is_named():
    write("anchor.py", EXAMPLE.replace("self.anchor = None", "self.anchor = (x for x in [1])"))
    with pytest.raises(Unsavable, match=r"self\.anchor cannot be checkpointed: .*generator"):
        tiny.domains("anchor:Anchor").checkpoint()
