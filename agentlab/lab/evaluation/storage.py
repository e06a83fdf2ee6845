"""The saved-evaluation format: plain JSON, with each answer's calls in the saved-run format."""

import contextlib
import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlab.agents.files.file import file_of
from agentlab.core.errors import as_format_error
from agentlab.core.result import Result, recorded_result
from agentlab.core.step import Step
from agentlab.lab.cases import Case, Cases
from agentlab.lab.evaluation.answers import Answer, Answers
from agentlab.lab.evaluation.changes import Changes
from agentlab.lab.evaluation.fields import as_fields, reads_as_fields
from agentlab.lab.evaluation.heads import head_from_answers
from agentlab.lab.evaluation.runner import EvaluationRun
from agentlab.lab.evaluation.scoring import Grade, Scorer, exact
from agentlab.record.files import with_files
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.secrets import is_secret, looks_random
from agentlab.record.stamps import Stamp
from agentlab.record.text import capture, describe, to_data
from agentlab.record.usage import Usage, usage_of
from agentlab.replay.rerun import is_failure
from agentlab.store.codec import FILE, MAPPING, NUMBER, TEXT, WHOLE, Codec, Type, one_of
from agentlab.store.files import PathLike, StorageError
from agentlab.store.heads import HEAD
from agentlab.store.saved_runs import decode_file, encode_file, read_calls, save_file, saved_calls
from agentlab.store.shared_parts import SharedParts
from agentlab.store.typed_values import NotRestorableError, restore, typed_form

FORMAT = "agentlab-evaluation"
_GRADE = Codec(Grade, status=TEXT, scores=MAPPING, error=TEXT)
_NEW = one_of(("all", "score", "nothing"))
_USAGE = Codec(
    Usage, tokens_in=WHOLE, tokens_out=WHOLE, cost=Type(lambda cost: cost and NUMBER.read(cost)), calls=WHOLE
)


# Patterns and scorers are code, so a loaded evaluation has these in their places.
class _LostPattern(Step):
    name = "not saved"


async def _lost_scorer(case: Case, answer: Result) -> float:
    raise AssertionError("check_not_lost comes first")


def is_lost(code: Step | Scorer) -> bool:
    return isinstance(code, _LostPattern) or code is _lost_scorer


def check_not_lost(pattern: Step, scorer: Scorer) -> None:
    lost = ["pattern="] * is_lost(pattern) + ["score="] * is_lost(scorer)
    if lost:
        raise ValueError(f"A saved evaluation holds no code. Give {' and '.join(lost)} as in evaluate().")


def save(runner: EvaluationRun, skipped: Sequence[Any], path: PathLike) -> None:
    def write(columns: Sequence[Any]) -> None:
        save_file(path, "This evaluation", lambda: _text(runner, skipped, columns), read)

    columns = [name for name in runner.cases[0].row or () if not _holds_credentials(name, runner.cases)]
    with as_format_error():
        try:
            write(columns)
        except StorageError:
            if not columns:
                raise
            write(
                ()
            )  # a column of pictures that nothing reads must not cost the answers, which were paid for
            warnings.warn(
                f"{path} was saved without the table's other columns, which would not fit in it. After load(), "
                "a scorer cannot take `row`. Drop the large columns before you evaluate.",
                stacklevel=3,
            )


def _holds_credentials(column: Any, cases: Sequence[Case]) -> bool:
    name = str(column)
    if is_secret(name) and name.lower() not in ("key", "token", "sig"):  # in a table those are mostly data
        return True
    cells = (case.row[column] for case in cases if case.row)
    return any(isinstance(cell, str) and looks_random(name, cell) for cell in cells)


def _text(runner: EvaluationRun, skipped: Sequence[Any], columns: Sequence[Any]) -> str:
    parts = SharedParts()
    rows = [parts.pack(_saved_row(case, columns)) for case in runner.cases[:: runner.repeats]]
    return encode_file(
        FORMAT,
        parts,
        runner.head or head_from_answers(runner),
        patterns=list(runner.patterns),
        scores={name: "exact" if scorer is exact else None for name, scorer in runner.scorers.items()},
        repeats=runner.repeats,
        skipped=list(map(_saved_cell, skipped)),
        columns=list(map(_saved_cell, columns)),
        index=None if runner.index is None else _saved_index(runner.index),
        shares=runner.shares,
        rows=rows,
        answers=_saved_answers(runner.answers, runner.repeats, parts),
        unfinished=_saved_answers(runner.unfinished, runner.repeats, parts),
    )


def _saved_row(case: Case, columns: Sequence[Any]) -> dict[str, Any]:
    saved: dict[str, Any] = {
        name: _saved_cell(getattr(case, name)) for name in ("label", "input", "expected")
    }
    if case.row and columns:
        saved["cells"] = [_saved_cell(case.row[name]) for name in columns]
    return saved


def _saved_answers(answers: Answers, repeats: int, parts: SharedParts) -> list[dict[str, Any]]:
    return [
        {
            "pattern": name,
            "row": position // repeats,
            "repeat": position % repeats,
            "grade": _GRADE.encode(answer.grade),
            "spent": _USAGE.encode(answer.spent),
            "began": answer.result.began,
            "new": answer.new,
            "calls": saved_calls(answer.result.record, parts),
        }
        | (
            {"judging": [saved_calls(each.record, parts) for each in answer.judging]}
            if answer.judging
            else {}
        )
        | ({} if answer.result.record.data is None else _typed_output(answer, parts))
        | ({"owed": _saved_changes(answer.owed)} if answer.owed else {})
        for (position, name), answer in sorted(answers.items())
    ]


def _saved_changes(changes: Changes) -> dict[str, Any]:
    """An edit that is a failure is saved as its text."""
    failures = {name: edit for name, edit in changes.outputs.items() if is_failure(edit)}
    return {
        "fresh": list(changes.fresh),
        "keep": list(changes.keep),
        "outputs": {
            name: _saved_cell(edit) for name, edit in changes.outputs.items() if name not in failures
        },
        "failures": {
            name: describe(edit() if isinstance(edit, type) else edit) for name, edit in failures.items()
        },
    }


def _changes(saved: dict[str, Any]) -> Changes:
    outputs = {name: _cell(edit) for name, edit in saved["outputs"].items()}
    outputs |= {name: rebuild_error(TEXT.read(text)) for name, text in saved["failures"].items()}
    return Changes.given(outputs, saved["fresh"], saved["keep"])


def _saved_index(index: Any) -> dict[str, Any]:
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return {"names": list(map(_saved_cell, index.names)), "dtypes": [str(level.dtype) for level in levels]}


def _index(saved: dict[str, Any], labels: list[Any]) -> Any:
    import pandas

    levels = []
    cells = zip(*labels, strict=True) if len(saved["names"]) > 1 else [labels]
    for level, name, dtype in zip(cells, saved["names"], saved["dtypes"], strict=True):
        levels.append(pandas.Index(list(level), dtype=object, name=_cell(name), tupleize_cols=False))
        with contextlib.suppress(
            TypeError, ValueError
        ):  # intervals and other objects were saved as text, and stay so
            levels[-1] = levels[-1].infer_objects().astype(dtype)
    return pandas.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]


def _typed_output(answer: Answer, parts: SharedParts) -> dict[str, Any]:
    """So that scoring anew sees a date or a tuple, as the first scoring did."""
    saved = _saved_cell(answer.output)
    if "typed" not in saved:
        return {}
    if isinstance(saved["value"], dict | list) and reads_as_fields(answer.output, saved["value"]):
        saved["fields"] = True
    return {"output": parts.pack(saved)}


def _saved_cell(value: Any) -> dict[str, Any]:
    """Its JSON, and where that loses something, its types and its files."""
    data, form, files = to_data(value), typed_form(value), capture(value)[2]
    return (
        {"value": data}
        if form is None
        else {"value": data, "typed": json.loads(form), "files": list(map(FILE.encode, files))}
    )


def _cell(saved: dict[str, Any]) -> Any:
    if "typed" not in saved:
        return saved["value"]
    files = list(map(FILE.decode, saved["files"]))
    try:
        value = restore(json.dumps(saved["typed"]), files, file_of)
    except NotRestorableError:
        return as_fields(saved["value"]) if saved.get("fields") else saved["value"]
    return with_files(value, *files) if isinstance(value, str) else value


def read(text: str, source: str) -> tuple[EvaluationRun, list[Any]]:
    """The reverse of `save`."""
    with as_format_error(), decode_file(text, source, FORMAT) as (document, parts):
        if document["version"] < 2:
            raise ValueError("its version is not one that evaluations have")
        table = Cases(skipped=map(_cell, document["skipped"]))
        columns = list(map(_cell, document.get("columns", ())))
        for row in map(parts.unpack, document["rows"]):
            cells = dict(zip(columns, map(_cell, row["cells"]), strict=True)) if "cells" in row else None
            table.add(_cell(row["label"]), _cell(row["input"]), _cell(row["expected"]), cells)
        patterns, repeats = dict.fromkeys(map(str, document["patterns"]), _LostPattern()), document["repeats"]
        scorers = {
            name: exact if how == "exact" else _lost_scorer for name, how in document["scores"].items()
        }
        if not (table and patterns and scorers and repeats > 0):
            raise ValueError("it has no rows, patterns or scores")
        cases, shares = table.repeated(repeats), bool(document.get("shares", True))
        runner = EvaluationRun("evaluate", patterns, cases, scorers, running=(), shares=shares)
        if document.get("index"):
            runner.index = _index(document["index"], [case.label for case in table])
        for answers, listed in (
            (runner.answers, document["answers"]),
            (runner.unfinished, document.get("unfinished", ())),
        ):
            for saved in listed:
                if (
                    saved["pattern"] not in patterns
                    or saved["row"] not in range(len(table))
                    or saved["repeat"] not in range(repeats)
                ):
                    raise ValueError("an answer belongs to no row or pattern")
                case = cases[saved["row"] * repeats + saved["repeat"]]
                answers[case.position, saved["pattern"]] = _answer(saved, case, parts, document["version"])
        runner.stamp = Stamp()  # not with the tags of this process
        runner.head = HEAD.decode(document["head"]) if "head" in document else head_from_answers(runner)
        runner.stamp = runner.head.stamp
        return runner, table.skipped


def _answer(saved: dict[str, Any], case: Case, parts: SharedParts, version: int) -> Answer:
    result, *judging = (
        recorded_result(read_calls(calls, parts, version), float(saved["began"]))
        for calls in (saved["calls"], *saved.get("judging", ()))
    )
    if version == 2:  # whose calls lack the types of their input
        result.input = case.input
    if "output" in saved:
        result.output = _cell(parts.unpack(saved["output"]))
    grade = _GRADE.decode(saved["grade"])
    grade = replace(grade, scores={name: float(score) for name, score in grade.scores.items()})
    spent = _USAGE.decode(saved["spent"]) if "spent" in saved else usage_of(result.record.walk())
    new, owed = _NEW.read(saved.get("new", "all")), _changes(saved["owed"]) if "owed" in saved else None
    return Answer(result, result.output, grade, judging, spent, new, owed)
