"""The saved-evaluation format: plain JSON, with each answer's calls in the saved-run format."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlab.agents.files.file import file_of
from agentlab.core.errors import as_format_error
from agentlab.core.result import Result, recorded_result
from agentlab.core.step import Step
from agentlab.lab.cases import Case, Cases
from agentlab.lab.evaluation.heads import head_from_answers
from agentlab.lab.evaluation.runner import Answer, EvaluationRun
from agentlab.lab.evaluation.scoring import Grade, Scorer, exact
from agentlab.record.files import with_files
from agentlab.record.stamps import Stamp
from agentlab.record.text import capture, to_data
from agentlab.store.codec import FILE, MAPPING, TEXT, Codec
from agentlab.store.files import PathLike, check_size, write_file
from agentlab.store.heads import HEAD
from agentlab.store.saved_runs import decode_file, encode_file, read_calls, saved_calls
from agentlab.store.shared_parts import SharedParts
from agentlab.store.typed_values import NotRestorableError, restore, typed_form

FORMAT = "agentlab-evaluation"
_GRADE = Codec(Grade, status=TEXT, scores=MAPPING, error=TEXT)

# Patterns and scorers are code, so a loaded evaluation has these in their places.
_LOST_PATTERN = Step(name="not saved")


async def _lost_scorer(case: Case, answer: Result) -> float:
    raise AssertionError("check_not_lost comes first")


def check_not_lost(pattern: Step, scorer: Scorer) -> None:
    lost = ["pattern="] * (pattern is _LOST_PATTERN) + ["score="] * (scorer is _lost_scorer)
    if lost:
        raise ValueError(f"A saved evaluation holds no code. Give {' and '.join(lost)} as in evaluate().")


def save(runner: EvaluationRun, skipped: Sequence[Any], path: PathLike) -> None:
    parts = SharedParts()
    rows = [
        parts.pack({name: _saved_cell(getattr(case, name)) for name in ("label", "input", "expected")})
        for case in runner.cases[:: runner.repeats]
    ]
    answers = [
        {
            "pattern": name,
            "row": position // runner.repeats,
            "repeat": position % runner.repeats,
            "grade": _GRADE.encode(answer.grade),
            "began": answer.result.began,
            "calls": saved_calls(answer.result.record, parts),
        }
        for (position, name), answer in sorted(runner.answers.items())
    ]
    text = encode_file(
        FORMAT,
        parts,
        runner.head or head_from_answers(runner),
        patterns=list(runner.patterns),
        scores={name: "exact" if scorer is exact else None for name, scorer in runner.scorers.items()},
        repeats=runner.repeats,
        skipped=list(map(_saved_cell, skipped)),
        rows=rows,
        answers=answers,
    )
    with as_format_error():
        check_size("This evaluation", len(text.encode(errors="backslashreplace")))
    write_file(path, text)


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
        return saved["value"]
    return with_files(value, *files) if isinstance(value, str) else value


def read(text: str, source: str) -> tuple[EvaluationRun, list[Any]]:
    """The reverse of `save`."""
    with as_format_error(), decode_file(text, source, FORMAT) as (document, parts):
        if document["version"] < 2:
            raise ValueError("its version is not one that evaluations have")
        table = Cases(skipped=map(_cell, document["skipped"]))
        for row in map(parts.unpack, document["rows"]):
            table.add(_cell(row["label"]), _cell(row["input"]), _cell(row["expected"]))
        patterns, repeats = dict.fromkeys(map(str, document["patterns"]), _LOST_PATTERN), document["repeats"]
        scorers = {
            name: exact if how == "exact" else _lost_scorer for name, how in document["scores"].items()
        }
        if not (table and patterns and scorers and repeats > 0):
            raise ValueError("it has no rows, patterns or scores")
        runner = EvaluationRun("evaluate", patterns, table.repeated(repeats), scorers)
        for saved in document["answers"]:
            if (
                saved["pattern"] not in patterns
                or saved["row"] not in range(len(table))
                or saved["repeat"] not in range(repeats)
            ):
                raise ValueError("an answer belongs to no row or pattern")
            result = recorded_result(
                read_calls(saved["calls"], parts, document["version"]), float(saved["began"])
            )
            if document["version"] == 2:  # whose calls lack the types of their input
                result.input = table[saved["row"]].input
            grade = _GRADE.decode(saved["grade"])
            grade = replace(grade, scores={name: float(score) for name, score in grade.scores.items()})
            runner.answers[saved["row"] * repeats + saved["repeat"], saved["pattern"]] = Answer(
                result, result.output, grade
            )
        runner.stamp = Stamp()  # not with the tags of this process
        runner.head = HEAD.decode(document["head"]) if "head" in document else head_from_answers(runner)
        runner.stamp = runner.head.stamp
        return runner, table.skipped
