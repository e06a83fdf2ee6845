"""`evaluation.rerun`: which answers stand, which are made again, and from which record."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentlab.core.step import Step
from agentlab.lab.evaluation import storage
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.evaluation.changes import Changes
from agentlab.lab.evaluation.earlier import Earlier
from agentlab.lab.evaluation.runner import EvaluationRun, named_steps
from agentlab.lab.evaluation.scoring import Grade, Scorers, as_scorer, reads_row
from agentlab.record.text import capture
from agentlab.replay.item_outputs import TypedOutputs
from agentlab.store.typed_values import is_json


def next_run(old: EvaluationRun, patterns: Any, changes: Changes, score: Any) -> EvaluationRun:
    """The runner of a rerun, with the answers that stand. Whatever can be refused is refused here."""
    given = {} if patterns is None else named_steps(patterns)
    anew, running = _what_runs(old, given, changes, rescoring=score is not None)
    new = EvaluationRun(old.name, {**old.patterns, **given}, old.cases, _scorers(old, score), running=running)
    new.continues(old)
    new.shares, new.index = old.shares, old.index
    rows: dict[int, dict[str, Answer]] = {case.position: {} for case in old.cases}
    lost = {name for name, step in old.patterns.items() if storage.is_lost(step)}
    typed = TypedOutputs(given.values()) if lost and given else None
    for (position, name), answer in (old.unfinished | old.answers).items():
        rows[position][name] = answer
        if name not in anew and (position, name) in old.answers:
            grade = replace(answer.grade, scores=dict(answer.grade.scores)) if score is None else Grade()
            output = _with_its_type(answer, typed) if typed and name in lost else answer.output
            new.answers[position, name] = Answer(answer.result, output, grade, answer.judging, new="nothing")
    if score is None:  # an answer that stands keeps its culprit
        new.blames = {key: blame for key, blame in old.blames.items() if key[:2] in new.answers}
    forebears = {name: _most_alike_first(old, new, name) for name in running}
    new.earlier = earlier = Earlier(rows, forebears, {}, same_scorers=score is None, goes_on=not changes)
    for case, name in itertools.product(old.cases, new.patterns):
        if (key := (case.position, name)) in new.answers:
            continue
        before = rows[case.position].get(name)
        owed = before.owed if before else None
        if changes:
            basis = earlier.followed(case, name) if name in running else None
            owed = changes.for_row(basis.result.record if basis else None).after(owed)
        if owed:
            earlier.changes[key] = owed
        if before:
            new.unfinished[key] = Answer(
                before.result, None, judging=before.judging, new="nothing", owed=owed or None
            )
    followed = (earlier.followed(case, name) for name in running for case in new.cases)
    changes.check_names(
        itertools.chain(new.plans.values(), (each.result.record for each in followed if each))
    )
    for name in running:
        for case in new.cases:
            if (case.position, name) not in new.answers:
                earlier.refuse_unsafe(case, name, new.patterns[name], new.plans[name])
    return new


def _with_its_type(answer: Answer, typed: TypedOutputs) -> Any:
    """A loaded output is JSON, and the scorer was written for the objects that the new patterns give."""
    if not answer.result.ok:
        return answer.output
    output, record = typed.of(answer.result.record), answer.result.record
    is_better = not is_json(output) and capture(output)[:2] == (record.output, record.data)
    return output if is_better else answer.output


def _what_runs(
    old: EvaluationRun, given: Mapping[str, Step], changes: Changes, *, rescoring: bool
) -> tuple[set[str], list[str]]:
    """The patterns that answer every row again, and all that run, which includes those with rows left to do."""
    if rescoring and not (given or changes):
        return set(), []
    lacking = [
        name for name in old.patterns if any((case.position, name) not in old.answers for case in old.cases)
    ]
    lost = [name for name, step in old.patterns.items() if storage.is_lost(step) and name not in given]
    if given:
        anew = list(given)
    elif changes:
        anew = list(old.patterns)
    elif lacking or any(answer.grade.status == "unfinished" for answer in old.answers.values()):
        anew = []
    else:
        anew = [name for name in old.patterns if name not in lost] or lost
    if needed := [name for name in lost if name in anew or name in lacking]:
        wanted = ", ".join(f"{name!r}: ..." for name in (*given, *needed))
        why = "has rows left to do" if needed[0] in lacking else "would have to run"
        raise ValueError(
            f"A saved evaluation holds no code, and {needed[0]!r} {why}. Give the pattern as in evaluate(): "
            f"rerun({{{wanted}}}). With score= alone, none is needed."
        )
    return set(anew), [name for name in {**old.patterns, **given} if name in anew or name in lacking]


def _scorers(old: EvaluationRun, score: Any) -> Scorers:
    from agentlab.lab.evaluation.tables import check_score_names

    if score is None:
        if any(map(storage.is_lost, old.scorers.values())):
            raise ValueError("A saved evaluation holds no code. Give score= as in evaluate().")
        return old.scorers
    scorers = as_scorer(score, has_expected=any(case.expected is not None for case in old.cases))
    check_score_names(list(scorers))
    if old.cases[0].row is None and any(map(reads_row, scorers.values())):
        raise ValueError(
            "The scorer takes `row`, but this evaluation was saved without the table's other columns, as all were "
            "in format version 2. Use output and expected only, or evaluate the table again."
        )
    return scorers


def _most_alike_first(old: EvaluationRun, new: EvaluationRun, name: str) -> list[str]:
    """Its namesake leads, then the same object, then by the names of their steps. Among equals the latest."""
    if not old.shares:  # each draws its own replies
        return [name] * (name in old.patterns)
    if len(old.patterns) == 1:
        return list(old.patterns)
    wanted = {call.name for call in new.plans[name].walk()}
    steps: dict[str, set[str]] = {each: set() for each in old.patterns}
    latest: set[str] = set()
    for (_, each), answer in (old.unfinished | old.answers).items():
        if answer.new == "all":
            latest.add(each)
        steps[each].update(call.name for call in answer.result.record.walk())

    def likeness(other: str) -> tuple[bool, bool, float, bool]:
        overlap = len(wanted & steps[other]) / len(wanted | steps[other])
        return other == name, old.patterns[other] is new.patterns[name], overlap, other in latest

    return sorted(old.patterns, key=likeness)[::-1]
