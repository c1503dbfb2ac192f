"""Any release of Ray may change its private names."""

import ast
import re

from tests.tune.processes import ROOT

NOT_RAYS = {"self", "cls", "os", "super()"}


def names(tree):
    """Those that the code imports from Ray, passes as keywords, or looks up on anything that may be Ray's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in NOT_RAYS:
            yield node.attr
        elif isinstance(node, ast.keyword) and node.arg:
            yield node.arg
        elif isinstance(node, ast.Import | ast.ImportFrom) and re.search(r"\bray\b", ast.unparse(node)):
            yield from re.findall(r"\w+", ast.unparse(node))


def test_no_file_that_imports_ray_uses_a_private_name():
    texts = {
        path: path.read_text() for package in ("seqml", "tune") for path in (ROOT / package).rglob("*.py")
    }
    users = [path for path, text in texts.items() if re.search(r"^ *(import|from) ray\b", text, re.MULTILINE)]
    assert users
    used = {(path.name, name) for path in users for name in names(ast.parse(texts[path]))}
    assert {(file, name) for file, name in used if re.match("_[^_]", name)} == set()
