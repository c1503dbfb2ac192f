"""A class or function that is passed itself, as `module:Name`.

One from a notebook, a script or a function's body has no module that a worker could import. Its source, with
all that it refers to, is written out as one, which is then found, hashed and shipped like any other.
"""

import ast
import hashlib
import inspect
import linecache
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

from seqml.data.cache import replacing
from seqml.errors import InputError
from seqml.user_code import inline_folder


def import_name(definition: Any) -> str:
    if not isinstance(definition, type | FunctionType) or not definition.__name__.isidentifier():
        raise InputError(f"Pass a class, or a function made by `def`, and not {definition!r:.80}")
    name = definition.__name__
    if _is_importable(definition):
        return f"{definition.__module__}:{name}"
    statements: dict[str, tuple[Any, str]] = {}
    _bind(name, definition, statements)
    # Imports come first, and each definition after those that it needs.
    parts = sorted((text for _, text in statements.values()), key=lambda text: not _is_import(text))
    text = "\n\n".join(parts) + "\n"
    path = inline_folder() / f"inline_{hashlib.sha256(text.encode()).hexdigest()[:8]}.py"
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")
        scratch.replace(path)
    return f"{path.stem}:{name}"


def _is_import(text: str) -> bool:
    return text.startswith(("import ", "from "))


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "__main__")
    named = getattr(module, getattr(value, "__name__", ""), None) is value
    return named and module is not sys.modules["__main__"] and getattr(module, "__spec__", None) is not None


def _bind(name: str, value: Any, statements: dict[str, tuple[Any, str]]) -> None:
    """Add a statement that gives `name` this value, after those that it needs."""
    if name in statements:
        if statements[name][0] is not value:
            raise InputError(f"The name {name} stands for two things in your code. Move it to a file.")
        return
    statements[name] = value, ""
    if isinstance(value, ModuleType):
        text = f"import {value.__name__} as {name}"
    elif _is_importable(value):
        text = f"from {value.__module__} import {value.__name__} as {name}"
    elif isinstance(value, type | FunctionType) and value.__name__.isidentifier():
        text = _source(value)
        namespace = _namespace(value)
        for used in _free_names(symtable.symtable(text, name, "exec")):
            if used != value.__name__ and used in namespace:
                _bind(used, namespace[used], statements)
        text += f"\n{name} = {value.__name__}" * (name != value.__name__)
    else:
        text = _constant(name, value)
    del statements[name]
    statements[name] = value, text


def _constant(name: str, value: Any) -> str:
    if isinstance(value, PurePath):
        return f"from pathlib import Path\n{name} = Path({str(value)!r})"
    with suppress(ValueError, SyntaxError):
        if not isinstance(value, set) and type(ast.literal_eval(repr(value))) is type(value):
            return f"{name} = {value!r}"
    raise InputError(
        f"Your code uses {name}, a {type(value).__name__}, which cannot be sent to the workers. Outside a "
        "file of its own, it can use modules, classes, functions, and plain numbers, text, lists and dicts."
    )


def _free_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _free_names(child)


def _functions(value: Any) -> list[FunctionType]:
    """Those that were written in it."""
    members = vars(value).values() if isinstance(value, type) else [value]
    found = (inspect.unwrap(getattr(each, "fget", each)) for each in members if not isinstance(each, type))
    return [f for f in found if isinstance(f, FunctionType) and f.__qualname__.startswith(value.__qualname__)]


def _namespace(value: Any) -> dict[str, Any]:
    functions = _functions(value)
    namespace = {base.__name__: base for base in getattr(value, "__bases__", ())}
    namespace |= functions[0].__globals__ if functions else vars(sys.modules[value.__module__])
    for function in functions:
        namespace |= inspect.getclosurevars(function).nonlocals
    return namespace


def _source(value: Any) -> str:
    """`inspect` finds no class in a notebook, whose cells are known only to the line cache."""
    places = [(f.__code__.co_filename, f.__code__.co_firstlineno) for f in _functions(value)[:1]]
    if not places:
        script = getattr(sys.modules[value.__module__], "__file__", None)
        places = [(file, 0) for file in ([script] if script else _cells())]
    for file, line in places:
        lines = linecache.getlines(file)
        # A cell may hold the notebook's own commands, which are no Python.
        python = "".join("\n" if each.startswith(("%", "!")) else each for each in lines)
        with suppress(SyntaxError):
            for node in reversed(list(ast.walk(ast.parse(python)))):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                    first = min(each.lineno for each in (node, *node.decorator_list))
                    if not line or first <= line <= (node.end_lineno or first):
                        return textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
    raise InputError(f"Python has kept no source of {value.__name__}. Define it in a file or a notebook.")


def _cells() -> list[str]:
    """The latest first."""
    return [name for name in reversed(linecache.cache) if not Path(name).exists()]
