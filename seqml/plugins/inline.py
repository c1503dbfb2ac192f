"""A class or function that is passed itself, as `module:Name`.

One from a notebook, a script or a function's body has no module that a worker could import. Its source, with
all that it refers to, is written out as one, which is then found, hashed and shipped like any other.
"""

import ast
import hashlib
import importlib
import inspect
import linecache
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from seqml.cache_folder import replacing
from seqml.errors import InputError
from seqml.plugins.discovery import discover, inline_folder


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
    _check_copy(definition, path.stem)
    return f"{path.stem}:{name}"


def _check_copy(definition: Any, module: str) -> None:
    """Source cannot show the value that a variable had when a class was made, or what was set on it since."""
    code, name = discover(module, None), definition.__name__
    try:
        with code.importable():
            copy = dict(_values(getattr(importlib.import_module(module), name), name))
    except Exception as error:
        raise InputError(
            f"{name} cannot be rebuilt from its source ({error!r:.200}). Move it to a file."
        ) from None
    own = dict(_values(definition, name))
    if place := next((place for place in own | copy if own.get(place) != copy.get(place)), None):
        raise InputError(
            f"{place} is not what its source gives now, so it cannot be sent to the workers. "
            "Make it an option, or move the definition to a file."
        )


def _values(value: Any, place: str) -> Iterator[tuple[str, str]]:
    """Class attributes, options' defaults and default arguments, with those of its bases."""
    value = getattr(value, "__func__", value)
    if not isinstance(value, type):
        plain = (value.__defaults__, value.__kwdefaults__) if isinstance(value, FunctionType) else value
        yield place, re.sub(r" at 0x\w+|\b(__main__|inline_\w+)\.", "", repr(plain))
    elif issubclass(value, BaseModel):
        for key, field in value.model_fields.items():
            yield from _values((field.default, field.metadata), f"{place}.{key}")
    elif place.count(".") < 3:
        for kind in reversed(value.__mro__):
            if not _is_importable(kind) or kind.__module__.startswith("inline_"):
                members = (
                    key for key in vars(kind) if key == "__init__" or not key.startswith(("__", "_abc"))
                )
                yield from (item for key in members for item in _values(vars(kind)[key], f"{place}.{key}"))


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
                for module in _submodules(used, namespace[used], text):
                    statements[module] = None, f"import {module} as _"
        if name != value.__name__:
            text += f"\n{name} = {value.__name__}"
    else:
        text = _constant(name, value)
    del statements[name]
    statements[name] = value, text


def _submodules(name: str, value: Any, text: str) -> Iterator[str]:
    """Those that the text reaches through a module's name, as after `import scipy.stats`."""
    for chain in re.findall(rf"\b{name}((?:\.\w+)+)", text) if isinstance(value, ModuleType) else ():
        paths = accumulate(chain.split(".")[1:], "{}.{}".format, initial=value.__name__)
        yield from (path for path in list(paths)[1:] if path in sys.modules)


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
    own = (f for f in found if isinstance(f, FunctionType) and f.__qualname__.startswith(value.__qualname__))
    return [f for f in own if linecache.getlines(f.__code__.co_filename)]  # A dataclass generates some.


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
