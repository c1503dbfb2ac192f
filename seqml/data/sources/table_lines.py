"""The one reader of tables, whether they hold text, vectors, encoded images or images' labels."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from seqml.data.sources.files import Entry
from seqml.errors import InputError

DELIMITED, RECORDS = (".csv", ".tsv"), (".jsonl", ".ndjson", ".parquet")
ROWS_AT_ONCE = 32

Line = tuple[int, list[Any]]
"""A line's number and its cells."""


def read_lines(entry: Entry, prose: bool = False) -> Iterator[Line]:
    """Yield the lines of a CSV, JSON Lines or Parquet file. Those of records begin with their keys.

    Cells of `prose` hold any mark, so the headings alone show the separator, and a stray quote is refused.
    """
    if ending(entry) == ".parquet":
        return _parquet(entry)
    text = read_text(entry)
    if ending(entry) in RECORDS:
        numbered = enumerate(text.split("\n"), 1)
        return of_records({number: _record(number, line) for number, line in numbered if line.strip()})
    first = text.lstrip().splitlines()[: 1 if prose else 20]
    return _delimited(text, max(",;\t", key=lambda mark: sum(mark in line for line in first)), prose)


def read_text(entry: Entry) -> str:
    return unicodedata.normalize("NFC", entry.read().decode("utf-8-sig"))


def ending(entry: Entry) -> str:
    return PurePosixPath(entry.parts[-1].lower()).suffix


def of_records(records: Mapping[int, Any]) -> Iterator[Line]:
    if not all(isinstance(record, Mapping) for record in records.values()):
        raise ValueError('each line should be an object, such as {"file_name": "1.jpg", "label": "ant"}')
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    yield 0, keys
    yield from ((number, [record.get(key) for key in keys]) for number, record in records.items())


def class_names(entry: Entry, column: str) -> Sequence[str]:
    """Return the names that Hugging Face stores in a Parquet file for a column of numbered classes."""
    if ending(entry) != ".parquet":
        return ()
    import pyarrow.parquet as pq

    with entry.open() as file:
        described = json.loads((pq.read_schema(file).metadata or {}).get(b"huggingface", b"{}"))
    return described.get("info", {}).get("features", {}).get(column, {}).get("names", ())


@contextmanager
def parsing(entry: Entry) -> Iterator[None]:
    """Turn a fault in a table's content into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{entry} is not text in UTF-8. Save it so") from None
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"Cannot read {entry}: {error}") from None


def _record(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number} is not JSON: {error.msg}") from None


def _delimited(text: str, mark: str, strict: bool) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (number == 1 and cells[0].startswith("sep=")):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number} has a stray quote, or an overlong cell ({error})") from None


def _parquet(entry: Entry) -> Iterator[Line]:
    import pyarrow.parquet as pq

    with entry.open() as file:
        table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        yield 0, table.schema_arrow.names
        rows = (
            row for batch in table.iter_batches(ROWS_AT_ONCE, use_threads=False) for row in batch.to_pylist()
        )
        yield from ((number, list(row.values())) for number, row in enumerate(rows, 1))
