"""Tables and arrays as lists and dicts, with nothing left out. Their libraries are known by their shape."""

from collections.abc import Iterable
from typing import Any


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


def _only_counts(index: Any) -> bool:
    """Whether the labels are 0, 1, 2 and so on, in any order. Others may be years or ids."""
    if index.dtype.kind != "i" or index.name is not None:
        return False
    return index.empty or bool(index.is_unique and index.min() == 0 and index.max() == len(index) - 1)


def _from_frame(table: Any) -> list[dict[Any, Any]]:
    if not _only_counts(table.index):
        table = table.reset_index(allow_duplicates=True)
    rows: list[dict[Any, Any]] = table.set_axis(as_keys(table.columns), axis=1).to_dict("records")
    return rows


def _from_series(series: Any) -> Any:
    index, values = series.index, series.tolist()
    if _only_counts(index):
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
