"""Ray's private names are listed in one place, and checked before Ray starts."""

import ast
import re
from importlib import metadata
from pathlib import Path

import pytest

from seqml.errors import InputError
from tests.tune.execution.ray.probes import ScriptedQueue, look, probe
from tune.execution.ray import internals, run
from tune.records.jobs import Resources

ANOTHER_RAY = """
import sys

if "tune.execution.ray.driver" in sys.orig_argv:
    from ray.tune import Trainable
    from ray.tune.utils.object_cache import _ObjectCache

    del Trainable._setup_logdir
    _ObjectCache.__init__ = lambda self: None
    sys.modules["ray._private.node"] = None
"""


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "os"):
            yield node.attr
        elif isinstance(node, ast.keyword) and node.arg:
            yield node.arg
        elif isinstance(node, ast.ImportFrom):
            yield from node.module.split(".")
            yield from (alias.name for alias in node.names)


def test_every_private_name_that_the_runner_uses_is_listed():
    paths = Path(internals.__file__).parent.glob("*.py")
    used = {name for path in paths for name in private_names(path) if re.match("_[^_]", name)}
    assert "_temp_dir" in used
    assert used <= set(re.findall(r"\w+", str(internals.PRIVATE_NAMES)))


@pytest.mark.ray
def test_a_ray_that_lacks_a_method_an_attribute_or_a_module_is_refused(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ANOTHER_RAY)
    monkeypatch.syspath_prepend(tmp_path)
    queue = ScriptedQueue(probe("look", look))
    with pytest.raises(InputError) as refusal:
        run(queue, Resources())
    assert re.fullmatch(
        rf"Ray {metadata.version('ray')} lacks .*Node\.start_monitor, .*Trainable\._setup_logdir, "
        r".*\._may_keep_one, which seqml needs\. seqml is tested with Ray 2\.61: .*",
        str(refusal.value),
    )
    assert len(queue.script) == 1
