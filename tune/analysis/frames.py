"""Rows as DataFrames whose columns have fixed types."""

from typing import Any

import pandas as pd

from tune.records.wording import show, valid_utf8

Row = dict[str, Any]


def to_frame(rows: list[Row], types: dict[str, Any]) -> pd.DataFrame:
    """Make a DataFrame with these column types. A column whose type is None holds a setting."""
    columns = {}
    for name, kind in types.items():
        values = [row.get(name) for row in rows]
        values = [valid_utf8(value) if isinstance(value, str) else value for value in values]
        columns[valid_utf8(name)] = (
            _setting(values) if kind is None else pd.Series(values, dtype=_DTYPES[kind])
        )
    return pd.DataFrame(columns)


def to_rows(frame: pd.DataFrame) -> list[Row]:
    """Return the rows as Python's own values, with None for a missing one."""
    rows: list[Row] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return rows


_DTYPES = {str: "string", int: "int64", float: "float64", bool: "bool", "Int64": "Int64"}


def _setting(values: list[Any]) -> pd.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}):
        return pd.Series(values, dtype="Int64" if kinds == {int} else "boolean")
    if kinds <= {int, float}:
        return pd.Series(values, dtype="float64")
    return pd.Series([None if value is None else valid_utf8(show(value)) for value in values], dtype="string")
