"""runs: what is saved in a folder."""

import functools
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentlab.core.errors import FormatError
from agentlab.core.settings import snapshot
from agentlab.lab.evaluation import storage
from agentlab.lab.loading import load_head
from agentlab.record.text import clip
from agentlab.store import saved_runs
from agentlab.store.files import PathLike
from agentlab.store.heads import COLUMNS, Head, read_head
from agentlab.views.words.wording import count

if TYPE_CHECKING:
    import pandas

_FORMATS = (saved_runs.FORMAT, storage.FORMAT)
_NAMED = 10  # files in a warning
_DTYPES = {"score": "float64", "calls": "int64", "cost": "float64", "seconds": "float64"}


def runs(folder: PathLike | None = None) -> "pandas.DataFrame":
    """The runs, sessions and evaluations that are saved in a folder, newest first, one a row.

    folder: where to look. By default that of `configure(runs=...)`. Folders inside it are not searched.

    The columns are `id`, `began` (UTC), `name`, `kind`, `status`, `score` (an evaluation's best), `calls` and
    `cost` (of live requests), `seconds`, `parent` (the id of what was rerun or forked), `path`, and one for each
    tag. Files that cannot be listed are named in a warning, and `.attrs["skipped"]` has each one's cause.

    >>> load(runs("history").query("kind == 'evaluation'").path.iloc[0])
    """
    heads: list[tuple[Head, str]] = []
    skipped: dict[str, str] = {}
    for entry in _entries(folder):
        try:
            if not entry.is_dir():
                heads.append((_head(entry), entry.path))
        except FormatError as error:
            skipped[entry.path] = str(error)
        except OSError as error:
            skipped[entry.path] = f"{entry.path} cannot be read: {error.strerror}."
    if skipped:
        causes = "".join(f"\n{clip(cause, 500)}" for cause in list(skipped.values())[:_NAMED])
        more = '\n.attrs["skipped"] of the table has them all.' * (len(skipped) > _NAMED)
        warnings.warn(f"{count(len(skipped), 'file')} could not be listed:{causes}{more}", stacklevel=2)
    table = _table(sorted(heads, key=lambda each: (each[0].began, each[1]), reverse=True))
    if skipped:
        table.attrs["skipped"] = skipped
    return table


def _entries(folder: PathLike | None) -> "list[os.DirEntry[str]]":
    folder = snapshot().runs if folder is None else folder
    if folder is None:
        raise ValueError(
            'No folder is set. Give one, as in runs("history"), or use configure(runs="history").'
        )
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f'runs() takes a folder, such as "history", not a {type(folder).__name__}.')
    try:
        with os.scandir(Path(folder).expanduser().absolute()) as entries:
            # Hidden files are the system's, or saves that are under way.
            return sorted((each for each in entries if each.name[0] != "."), key=lambda each: each.name)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"There is no folder {folder}. Give the one in which configure(runs=...) or save() wrote."
        ) from None
    except NotADirectoryError:
        raise NotADirectoryError(f"{folder} is a file. Give its folder, or open it with load().") from None


def _head(entry: "os.DirEntry[str]") -> Head:
    status = entry.stat()
    if not entry.is_file():
        raise FormatError(f"{entry.path} is no ordinary file.")
    head = read_head(Path(entry.path), status.st_size, _FORMATS, saved_runs.VERSION)
    return head or _head_of_whole(entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=10_000)
def _head_of_whole(path: str, *state: int) -> Head:
    """Older formats have no head. Such a file is read once, as long as it does not change."""
    return load_head(path)


def _table(heads: list[tuple[Head, str]]) -> "pandas.DataFrame":
    import pandas

    def column(name: str) -> "pandas.Series":
        cells: list[Any] = [path if name == "path" else getattr(head, name) for head, path in heads]
        if name == "began":
            microseconds = pandas.Series([round(each * 1e6) for each in cells], dtype="int64")
            return pandas.to_datetime(microseconds, unit="us", utc=True)
        return pandas.Series(cells, dtype=_DTYPES.get(name, object))

    def tag_column(name: str) -> "pandas.Series":
        cells = [head.tags.get(name) for head, _ in heads]
        kinds = set(map(type, cells))
        # Beside a run without the tag, whole numbers would become floats.
        if kinds == {int, type(None)} and all(abs(each or 0) < 2**63 for each in cells):
            return pandas.Series(cells, dtype="Int64")
        is_number = kinds in ({int}, {bool}, {float}, {float, int}, {float, type(None)})
        return pandas.Series(cells, dtype=None if is_number else object)

    tags = dict.fromkeys(name for head, _ in reversed(heads) for name in head.tags if name not in COLUMNS)
    return pandas.DataFrame(
        {name: column(name) for name in COLUMNS} | {name: tag_column(name) for name in tags}
    )
