"""YAML text, or a Python mapping, as plain data within stated limits."""

import os
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from seqml.errors import InputError
from seqml.plugins.registry import name_of
from tune.records.errors import SweepError
from tune.spec.yaml_faults import explain

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_EXPANDED = 1_000_000
"""Characters, once every alias is written out."""

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit"


def parse(text: bytes | str, origin: str) -> Any:
    """Read one YAML 1.2 (or JSON) document. `origin` names it in errors."""
    return parse_with_nodes(text, origin)[0]


def parse_with_nodes(text: bytes | str, origin: str) -> tuple[Any, Node | None]:
    """Return the document, and the tree of nodes that knows its lines."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin} is larger than the limit of {MAX_BYTES // 1024} KiB")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1  # it counts the root; depth that aliases add is checked below
    try:
        root = yaml.compose(text)
        if root is None:
            return None, None
        _prepare(root, origin)
        return plain(yaml.constructor.construct_document(root), origin), root
    except MaxDepthExceededError:
        raise InputError(f"{origin} {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        line, problem = explain(error)
        raise SweepError(f"{origin}, line {line + 1}: {problem}", line + 1) from None
    except InputError:
        raise
    except (YAMLError, ValueError, LookupError, AssertionError) as error:
        # The last three are how the parser meets a value that contradicts its tag or directive.
        reason = str(error).partition("\n")[0]
        raise InputError(f"{origin} is not YAML in UTF-8: {reason}") from None


def plain(value: Any, origin: str, depth: int = 0) -> Any:
    """Copy a value into dicts with text keys, lists, numbers, text, booleans and None, sharing no parts."""
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} {_TOO_DEEP}")
    if callable(value):
        return name_of(value)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, origin, depth + 1) for key, item in value.items()}
    if isinstance(value, range) and value[MAX_EXPANDED:]:
        raise InputError(f"{origin} holds {value}, past the limit of {MAX_EXPANDED:,} values")
    if isinstance(value, list | tuple | range):
        return [plain(item, origin, depth + 1) for item in value]
    raise InputError(f"{origin} holds a {type(value).__name__}: use numbers, text, lists and mappings")


def _prepare(root: Node, origin: str) -> None:
    """Enforce the limits before aliases are expanded, and keep keys, names and dates as they were typed."""
    size = 0
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise InputError(f"{origin} {_TOO_DEEP}")
        size += 1 + len(node.value)
        if size > MAX_EXPANDED:
            raise InputError(
                f"{origin} has aliases that expand past the limit of {MAX_EXPANDED:,} characters"
            )
        if isinstance(node, MappingNode):
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    line = key.start_mark.line + 1
                    raise SweepError(f"{origin}, line {line}: a key must be plain text", line)
                if key.tag != _TAG + "merge":
                    key.tag = _TAG + "str"
                is_name = key.value in ("name", "variant") and isinstance(value, ScalarNode)
                if is_name and value.tag != _TAG + "null":
                    value.tag = _TAG + "str"
                stack += [(key, depth + 1), (value, depth + 1)]
        elif not isinstance(node, ScalarNode):
            stack += [(item, depth + 1) for item in node.value]
        elif node.tag == _TAG + "timestamp":
            node.tag = _TAG + "str"
