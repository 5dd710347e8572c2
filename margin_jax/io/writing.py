"""Write CSV that is safe to open in a spreadsheet, and that reads back unchanged."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

if TYPE_CHECKING:
    import pandas as pd

# Text that already has apostrophes before a formula gets one more, so escaping can be undone.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^[+-]\d*\.?\d+$"


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a frame's columns, without its index; a path that ends in ``.gz`` is compressed.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which ``read``
    removes. Numbers keep every digit, and missing values are empty.
    """
    names = escape(pa.array([str(name) for name in frame.columns], pa.string()))
    table = pa.table([_safe(to_arrow(column)) for _, column in frame.items()], names.to_pylist())
    with pa.output_stream(os.fspath(path)) as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(batch_size=16_384))


def to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """A pandas column in Arrow's form; as text if its values are of several types."""
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        array = None
    if array is None or pa.types.is_nested(array.type):
        text = [str(cell).encode(errors="replace") for cell in column]
        array = pa.array(text, pa.large_string(), mask=column.isna().to_numpy())
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def escape(text: pa.Array) -> pa.Array:
    """Put an apostrophe before anything that a spreadsheet would take for a formula.

    >>> escape(pa.array(["=1+1", "-3", "B"])).to_pylist()
    ["'=1+1", '-3', 'B']
    """
    if not pc.any(pc.match_substring_regex(text, f"^{_FORMULA}")).as_py():
        return text
    escaped = pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(text, _SIGNED_NUMBER), text, escaped)


def unescape(text: pa.Array) -> pa.Array:
    """Undo ``escape``."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)


def _safe(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
        return column
    coded = column.dictionary_encode().combine_chunks()
    return pa.DictionaryArray.from_arrays(
        coded.indices, escape(coded.dictionary.cast(pa.large_string()))
    )
