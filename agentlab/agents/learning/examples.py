"""Reading labelled examples, however they were typed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from agentlab.agents.prompts import as_prompt
from agentlab.core.result import unwrap
from agentlab.record.tables import is_gap
from agentlab.record.text import clip

NOBODY = "nobody"
MOST_EXAMPLES = 100_000

Examples = dict[Any, list[str]]

# The second pair is that of a routing report, and the third that of an agent's examples.
_COLUMNS = (("text", "route"), ("input", "expected"), ("input", "output"))


def plain(text: str) -> str:
    """Equal for texts that differ only in case and spacing."""
    return " ".join(text.casefold().split())


def label_named(value: Any, labels: Collection[str]) -> str | None:
    """The label that a table's cell means, or None if it names none of them."""
    spellings = [str(value)]
    if isinstance(value, float) and value.is_integer():
        spellings.append(str(int(value)))  # pandas reads whole numbers as floats once a cell is empty
    for text in spellings:
        if text in labels:
            return text
        if len(alike := [label for label in labels if plain(label) == plain(text)]) == 1:
            return alike[0]
    return None


def means_nobody(value: Any) -> bool:
    return value is None or plain(str(value)) in (NOBODY, "none")


def _rows(table: Any) -> Iterator[tuple[Any, Any]]:
    names = [plain(str(name)) for name in table.columns]
    pairs = [pair for pair in _COLUMNS if all(names.count(name) == 1 for name in pair)]
    if not pairs:
        raise ValueError(
            'A table of examples needs one column "text" and one column "route", and this one has '
            f"{clip(str(list(table.columns)), 200)}. Rename them, or check how the file was read."
        )
    pairs = pairs[:2] if pairs[0] == _COLUMNS[0] else pairs[:1]
    cells = table.iloc[:, [names.index(name) for pair in pairs for name in pair]].astype(object)
    for row, *values in cells.where(cells.notna(), "").itertuples(name=None):
        # Examples that were joined with a report's rows have both pairs, and each row fills one.
        text, label = values[:2] if str(values[0]).strip() else values[-2:]
        if str(text).strip() and not str(label).strip():
            raise ValueError(
                f"The example {clip(str(text), 60)!r} in row {row!r} has no route. "
                f'Give it one, or "{NOBODY}" if it fits none, or drop the row.'
            )
        yield label, text


def _listed(examples: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for label, texts in examples.items():
        if isinstance(texts, Mapping) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
            raise TypeError(
                f"The examples of {label!r} must be a list of texts, not {clip(repr(texts), 60)}."
            )
        for text in [texts] if isinstance(texts, str) else texts:
            yield label, text


def read_pairs(given: Any) -> Iterator[tuple[Any, Any]]:
    """The (input, output) pairs of a list or a table. None is the only gap that an output may be."""
    rows: Iterable[tuple[Any, Any]] = enumerate(given)
    if hasattr(given, "iloc"):
        names = [plain(str(name)) for name in given.columns]
        if names.count("input") != 1 or names.count("output") != 1:
            raise ValueError(
                'A table of examples needs one column "input" and one column "output", and this one has '
                f"{clip(str(list(given.columns)), 200)}. Rename them with .rename(columns=...)."
            )
        cells = given.iloc[:, [names.index("input"), names.index("output")]].astype(object)
        rows = zip(
            given.index, cells.where(cells.notna(), "").itertuples(index=False, name=None), strict=True
        )
    for row, pair in rows:
        if isinstance(pair, Mapping) and pair.keys() >= {"input", "output"}:
            pair = pair["input"], pair["output"]
        if not (isinstance(pair, list | tuple) and len(pair) == 2):
            raise TypeError(
                f"Each of the examples must be an (input, output) pair, not {clip(repr(pair), 80)}."
            )
        input, output = (unwrap(each)[0] for each in pair)
        if _is_blank(input) or (output is not None and _is_blank(output)):
            lacking = "input" if _is_blank(input) else "output"
            raise ValueError(f"The example in row {row!r} has no {lacking}. Fill it in, or drop the row.")
        yield input, output


def _is_blank(value: Any) -> bool:
    return is_gap(value) or (isinstance(value, str) and not value)


def read_examples(given: Any) -> Examples:
    """The texts under each label as it was written. A blank text teaches nothing and is left out."""
    if isinstance(given, list | tuple) and all(isinstance(each, list | tuple) for each in given):
        pairs_given, given = given, {}
        for text, label in read_pairs(pairs_given):
            given.setdefault(label, []).append(text)
    if not (given is None or isinstance(given, Mapping) or (hasattr(given, "iloc") and given.ndim == 2)):
        raise TypeError(
            "examples must be a dict from each label to its texts, or a DataFrame with the columns "
            f'"text" and "route", not a {type(given).__name__}. Read a file with pandas.read_csv(path).'
        )
    examples: Examples = {}
    pairs = _rows(given) if hasattr(given, "iloc") else _listed(given or {})
    for number, (label, value) in enumerate(pairs):
        if number == MOST_EXAMPLES:
            raise ValueError(
                f"There are over {MOST_EXAMPLES:,} examples, the most that a router takes. Give it a sample."
            )
        text = as_prompt(value).strip()
        if text and (text != "null" or isinstance(value, str)):  # as a missing value reads
            examples.setdefault(label, []).append(text)
    if hasattr(given, "iloc") and not examples:
        raise ValueError(
            "The table of examples has no text in it. Check the filter or the file that made it."
        )
    return examples


def by_route(examples: Examples, labels: Collection[str]) -> dict[str | None, list[str]]:
    """Each text once, under its route's own label, or under None if it is for nobody."""
    routes: dict[str | None, list[str]] = {}
    seen: dict[str, str | None] = {}
    for written, texts in examples.items():
        label = label_named(written, labels)
        # A routing report writes "default" for nobody where the router has a default step.
        if label is None and not (means_nobody(written) or written == "default"):
            raise ValueError(
                f"The label {clip(str(written), 60)!r} of the example {clip(texts[0], 60)!r} is none of "
                f'{clip(", ".join(labels), 300)}. Use one of these, or "{NOBODY}" for a text that fits none.'
            )
        for text in texts:
            if (key := plain(text)) not in seen:
                seen[key] = label
                routes.setdefault(label, []).append(text)
            elif seen[key] != label:
                raise ValueError(
                    f"The example {clip(text, 80)!r} stands under both {seen[key] or NOBODY!r} and "
                    f"{label or NOBODY!r}. Keep it under one, or drop it."
                )
    return routes
