"""Files that options name, and classes and functions that are passed themselves."""

import linecache
import sys
import types

import pytest

import seqml
from seqml.errors import InputError
from seqml.methods.er import ER
from seqml.plugins.assets import Lookup
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from tests import tiny

READER = """
    from pathlib import Path
    class Mine(seqml.Method):
        class Options(seqml.MethodOptions):
            table: Path | None = None
            more: list[Path] = []
        def metrics(self): return {"read": float(self.options.table.read_text())}
"""


def identity(settings, lookup=None):
    config = resolve(settings, lookup)
    return trial_id(config, 0, tiny.data_for(config))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_file_is_in_the_id_by_its_content_and_is_found_beside_the_sweep_file(tmp_path):
    settings = tiny.own_method(tmp_path, READER)
    (tmp_path / "beside").mkdir()
    for name, text in {"a.txt": "1", "b.txt": "1", "beside/a.txt": "2"}.items():
        (tmp_path / name).write_text(text)
    a, b = (settings | {"method.table": name} for name in ("a.txt", tmp_path / "b.txt"))
    assert identity(settings) != identity(a) == identity(b) != identity(a, Lookup(tmp_path / "beside"))
    before, result = identity(a), tiny.result(a)
    assert (result.metrics["read"], result.config["method"]["table"]) == (1, "a.txt")
    listed = [
        identity(settings | {"method.more": [name, "b.txt"]}) for name in ("a.txt", "b.txt", "beside/a.txt")
    ]
    assert listed[0] == listed[1] != listed[2]
    asset = resolve(a).plugins.assets["method.table"]
    (tmp_path / "a.txt").write_text("3")
    assert identity(a) != before
    with pytest.raises(InputError, match=r"a\.txt has changed since the sweep was planned"):
        asset.read()
    with pytest.raises(InputError, match=r"method\.table: there is no file 'c\.txt'"):
        identity(settings | {"method.table": "c.txt"})


@pytest.mark.parametrize("kind", ["dict[str, Path]", "list[list[Path]]", "Model", "list[Record]"])
def test_a_path_that_would_not_be_sent_is_refused(tmp_path, kind):
    text = f"""
        import dataclasses, pydantic
        from pathlib import Path
        class Model(pydantic.BaseModel):
            again: "Model | None" = None
            file: Path
        @dataclasses.dataclass
        class Record:
            file: Path
        class Mine(seqml.Method):
            class Options(seqml.MethodOptions):
                files: {kind} | None = None
    """
    with pytest.raises(InputError, match=r"method\.files: .* `Path` or `list\[Path\]`, or use `str`"):
        resolve(tiny.own_method(tmp_path, text))


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as IPython does: in a `__main__` without a file, with their text in the line cache."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(text):
        name = f"/absent/cell-{len(linecache.cache)}.py"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(main))
        return main

    return run


CELLS = [
    "import seqml, numpy as np, torch.nn.functional as F",
    "from torch import nn\nfrom helper import HALF, twice",
    "SIZES = {'width': 4}\ndef net():\n    return nn.Sequential(nn.Flatten(), nn.LazyLinear(SIZES['width']))",
    """
class Base(seqml.Method):
    def metrics(self):
        return {"own": twice(HALF) * self.options.factor * np.float64(1)}
class Dot(seqml.Learner):
    def logits(self, embedded):
        return F.normalize(embedded.query, dim=2) @ embedded.support.mT @ self.targets(embedded.support)
def darken(images):
    return images * HALF
""",
    "class Mine(Base):\n    class Options(seqml.MethodOptions):\n        factor: float = 3",
]


def test_definitions_of_a_notebook_run_and_are_hashed_with_all_that_they_use(notebook, tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("HALF = 0.5\ndef twice(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    main = [notebook(cell) for cell in CELLS][-1]

    def settings():
        return tiny.on(
            main.net, tiny.DOMAINS | {"method": main.Mine, "learner": main.Dot, "augment": [main.darken]}
        )

    result = tiny.result(settings())
    assert result.metrics["own"] == 3
    assert "helper" in [source.name for source in resolve(settings()).code.sources]
    notebook(CELLS[4])
    assert identity(settings()) == identity(result.config) == result.trial_id
    ids = {result.trial_id}
    for edit in ("SIZES['width'] = 5", CELLS[4].replace("3", "4")):
        notebook(edit)
        ids.add(identity(settings()))
    assert len(ids) == 3
    notebook("HALF = np.ones(2)")
    with pytest.raises(InputError, match="uses HALF, a ndarray, which cannot be sent"):
        identity(settings())
    del sys.modules["helper"]


@pytest.mark.parametrize(
    ("cell", "place"),
    [
        (
            "L = []\nfor s in 1, 2:\n  class A(seqml.Method): k = s\n  L += [A]\nA = L[0]",
            "A.k",
        ),
        ("class A(seqml.Method):\n    k = 1\nA.k = 5", "A.k"),
        (
            "s = 1\nclass A(seqml.Method):\n  class Options(seqml.MethodOptions): k: int = s\ns = 2",
            "A.Options.k",
        ),
        ("s = 1\nclass A(seqml.Method):\n    def f(self, k=s): ...\ns = 2", "A.f"),
    ],
)
def test_a_class_that_its_source_would_not_give_again_is_refused(notebook, cell, place):
    with pytest.raises(InputError, match=f"{place} is not what its source gives now"):
        resolve(tiny.DOMAINS | {"method": notebook(f"import seqml\n{cell}").A})


def test_submodules_and_dataclasses_come_along(notebook):
    notebook(
        "import seqml, dataclasses, xml.dom.minidom\n@dataclasses.dataclass\nclass Pair:\n    k: int = 1"
    )
    main = notebook("class A(seqml.Method):\n    def f(self): return Pair(), xml.dom.minidom.Node")
    [source] = resolve(tiny.DOMAINS | {"method": main.A}).code.sources
    assert "import xml.dom.minidom" in source.text and "class Pair" in source.text


def test_classes_from_a_function_differ_by_what_they_have_captured():
    def make(value):
        class Mine(seqml.Method):
            def metrics(self):
                return {"value": value}

        return Mine

    assert [tiny.result(tiny.DOMAINS | {"method": make(n)}).metrics["value"] for n in (1, 2)] == [1, 2]


def test_a_class_with_a_file_is_the_same_as_its_name(examples):
    import cosine

    assert identity(tiny.DOMAINS | {"method": ER, "learner": cosine.Cosine}) == identity(
        tiny.DOMAINS | {"method": "er", "learner": "cosine:Cosine"}
    )
    del sys.modules["cosine"]
    with pytest.raises(InputError, match="Pass a class, or a function made by `def`"):
        resolve(tiny.DOMAINS | {"augment": lambda images: images})


def test_a_learners_inner_loop_has_one_spelling():
    nested = tiny.DOMAINS | {"learner": {"name": "anil", "inner_lr": 0.5}}
    assert identity(nested) == identity(tiny.DOMAINS | {"learner": "anil", "inner_lr": 0.5})
    assert resolve(nested).inner_lr == 0.5
