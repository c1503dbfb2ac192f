"""Pickles of plain data and integer arrays, read without running anything that they name.

NumPy's own constructors are not called either: a pickle gets stand-ins that only keep their arguments.
"""

import pickle
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqml.data.sources.files import Entry
from seqml.errors import InputError

_INTEGERS = ("u1", "i4", "i8")


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.code = text(code)
        if self.code not in _INTEGERS:
            raise pickle.UnpicklingError(f"it holds an array of type {self.code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.big_endian = text(state[1]) == ">"


class _Array:
    values: NDArray[Any]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.values = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.frombuffer(content, (">" if dtype.big_endian else "<") + dtype.code).reshape(shape, order=order)


def _buffered_array(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str) -> _Array:
    array = _Array()
    array.values = _from_buffer(content, dtype, shape, order)
    return array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh functions, since a pickle can set attributes on whatever it is given.
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *placeholders: _Array()
            case "numpy", "dtype":
                return lambda *arguments: _Dtype(*arguments)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _buffered_array(*arguments)
            case "numpy.core.multiarray", "scalar":
                return lambda dtype, content: int(_from_buffer(content, dtype, (), "C"))
            case "_codecs", "encode":
                return lambda string, encoding: string.encode("latin-1")
            case "collections", "OrderedDict":
                return lambda *items: OrderedDict(*items)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data and arrays are read")


def read_pickle(entry: Entry, *keys: str) -> list[Any]:
    """The values under `keys` of a pickled dictionary."""
    with entry.open() as file:
        try:
            content = {text(key): value for key, value in _Unpickler(file, encoding="bytes").load().items()}
            content = {key: plain(value) for key, value in content.items()}
        except Exception as error:  # A damaged pickle raises nearly any type.
            raise InputError(
                f"Cannot read the pickle {entry}: {str(error) or type(error).__name__}."
            ) from error
    if missing := [key for key in keys if key not in content]:
        raise InputError(f"The pickle {entry} has no {missing[0]}.")
    return [content[key] for key in keys]


def plain(value: Any) -> Any:
    """The array behind a stand-in; anything else as it is."""
    return value.values if isinstance(value, _Array) else value


def text(value: str | bytes) -> str:
    """Python 2 wrote its strings as bytes."""
    return value.decode() if isinstance(value, bytes) else value
