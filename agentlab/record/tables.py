"""Tables and arrays as lists and dicts, with nothing left out. Their libraries are known by their shape."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

_INVISIBLE = "\ufeff\u200b\u2060"


def from_table(value: Any) -> Any:
    """NotImplemented for what is no table, array or array element."""
    kind = type(value)
    if hasattr(kind, "iloc"):
        return _from_frame(value) if hasattr(kind, "columns") else _from_series(value)
    if hasattr(kind, "dims") and hasattr(kind, "to_dict"):  # xarray
        return value.to_dict()
    if kind.__module__.startswith("numpy") and hasattr(kind, "tolist"):
        return _from_numpy(value)
    for method in ("tolist", "to_dicts", "to_pylist", "to_list"):  # PyTorch, polars, Arrow and their like
        if hasattr(kind, method):
            return getattr(value, method)()
    return NotImplemented


def _from_numpy(array: Any) -> Any:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    # `tolist` gives the finest times as bare numbers of nanoseconds.
    in_nanoseconds = array.dtype.kind in "mM" and array.dtype.name.endswith("[ns]")
    return (array.astype(str) if in_nanoseconds else array).tolist()


def _is_default(index: Any) -> bool:
    """Whether the labels are 0, 1, 2 and so on, without a name. Any others could be ids, so they are kept."""
    is_numbered = index.dtype.kind == "i" and index.name is None
    return bool(is_numbered and index.tolist() == list(range(len(index))))


def is_missing(value: Any) -> bool:
    if type(value) is str:
        return False
    not_a_number = isinstance(value, Real) and value != value
    return value is None or not_a_number or type(value).__name__ in ("NAType", "NaTType")


def is_gap(cell: Any) -> bool:
    """A missing cell, or one that looks empty in a spreadsheet since it holds only spaces.

    Empty text is no gap: pandas never reads it from a file, so somebody has filled it in.
    """
    if isinstance(cell, str):
        return cell != "" and all(each.isspace() or each in _INVISIBLE for each in cell)
    return is_missing(cell)


def records(table: Any) -> list[dict[Any, Any]]:
    """A DataFrame's rows, with numbers as its file had them."""
    rows: list[dict[Any, Any]] = table.to_dict("records")
    for name, column in table.items():
        if column.dtype.kind == "f":
            for row, cell in zip(rows, column_values(column), strict=True):
                row[name] = cell
    return rows


def column_values(column: Any) -> list[Any]:
    values: list[Any] = column.tolist()
    if column.dtype.kind != "f":
        return values
    if column.dtype.itemsize < 8:  # widened in binary, float32's 0.1 would be 0.10000000149
        values = [cell if is_missing(cell) else float(str(cell)) for cell in column.array]
    present = [cell for cell in values if not is_missing(cell)]
    # One gap makes pandas read a column of whole numbers as floats.
    if len(present) < len(values) and all(cell.is_integer() and abs(cell) <= 2**53 for cell in present):
        return [cell if is_missing(cell) else int(cell) for cell in values]
    return values


def _from_frame(table: Any) -> list[dict[Any, Any]]:
    if not _is_default(table.index):
        table = table.reset_index(allow_duplicates=True)
    return records(table.set_axis(as_keys(table.columns), axis=1))


def _from_series(series: Any) -> Any:
    index, values = series.index, column_values(series)
    is_tally = series.name in ("count", "proportion")  # as `value_counts` names its result
    if not is_tally and _is_default(index):
        return values
    # pandas makes floats of a row's whole numbers as soon as one cell is a float.
    if series.name is not None and index.name is None and index.inferred_type == "string":
        whole = series.dtype.kind == "f"
        values = [
            int(each) if whole and type(each) is float and each.is_integer() else each for each in values
        ]
    pairs = list(zip(map(str, index), values, strict=True))
    by_label = dict(pairs)
    return by_label if len(by_label) == len(pairs) else pairs


def is_json_key(key: Any) -> bool:
    return key is None or isinstance(key, str | int | float)


def as_keys(labels: Iterable[Any]) -> list[Any]:
    """Labels that JSON can hold, no two alike."""
    keys: dict[Any, None] = {}
    repeats: dict[Any, int] = {}
    for label in labels:
        if isinstance(label, tuple):
            label = " / ".join(str(level) for level in label if level != "")
        key = label = label if is_json_key(label) else str(label)
        while key in keys:
            repeats[label] = repeats.get(label, 1) + 1
            key = f"{label} ({repeats[label]})"
        keys[key] = None
    return list(keys)
