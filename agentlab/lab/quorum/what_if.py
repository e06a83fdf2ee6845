"""`what_if`: recorded quorums under other settings."""

import contextlib
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from agentlab.core.checks import check_count, count_needed
from agentlab.core.quorum import check_rule
from agentlab.core.result import RecordViews, Result
from agentlab.core.settings import snapshot
from agentlab.core.step import Step, StepLike, as_step, plan
from agentlab.lab.quorum.outlook import Outlook, Verdict
from agentlab.lab.simulation.trials import Experiment
from agentlab.models.client import SimulationError
from agentlab.record.calls import FAILURES, Call, Tally
from agentlab.record.places import inner_path, placed_calls
from agentlab.record.timing import Schedule
from agentlab.replay.as_recorded import AsRecorded, Played
from agentlab.replay.earlier_runs import was_stopped
from agentlab.replay.recorded_values import input_of

if TYPE_CHECKING:
    import pandas

_RECORDED: Any = type("Recorded", (), {"__repr__": lambda self: "as recorded"})()
_COLUMNS = {
    "path": None, "layer": "Int64", "item": object, "needed": "int64", "achieved": "int64",
    "timeout": "float64", "wait": None, "held": object, "seconds": "float64", "note": None,
}  # fmt: skip


NewRule = Callable[[Tally, int], Tally]


class _Quorum(NamedTuple):
    call: Call | None  # None for one that never ran
    path: str
    item: Any
    rule: Tally


class _Row(NamedTuple):
    quorum: _Quorum
    verdict: Verdict


def _ran(root: Call) -> Iterator[_Quorum]:
    """Each quorum that ran, and the later layers of a MoA that ended early."""
    for placed in placed_calls(root):
        call = placed.call
        if call.tally is None or call.status == "planned":
            continue
        yield _Quorum(call, inner_path(placed), placed.item, call.tally)
        moa, number = call.parent, call.tally.layer
        if moa and number and not any(each.tally and each.tally.layer == number + 1 for each in moa.children):
            for later, (needed, timeout, wait) in enumerate((moa.marks.layers or [])[number:], number + 1):
                yield _Quorum(None, inner_path(placed), placed.item, Tally(needed, timeout, wait, later))


def _never_reached(root: Call, listed: list[_Quorum]) -> Iterator[_Quorum]:
    seen = Counter((each.path, each.rule.layer) for each in listed)
    for path, layer, needed, timeout, wait in root.marks.quorums or ():
        seen[path, layer] -= 1
        if seen[path, layer] < 0:
            yield _Quorum(None, path, None, Tally(needed, timeout, wait, layer))


def _unknown(quorum: _Quorum, new_rule: NewRule, note: str) -> _Row:
    members = len(quorum.call.children) if quorum.call else quorum.rule.needed
    if quorum.call is None:
        note = "this layer never ran" if quorum.rule.layer else "it never ran"
    return _Row(quorum._replace(rule=new_rule(quorum.rule, members)), Verdict(None, 0, math.nan, note))


def _as_recorded(root: Call, quorums: list[_Quorum], new_rule: NewRule) -> list[_Row]:
    schedule = Schedule(root)
    return [
        _Row(each, Verdict(bool(each.rule.held), each.rule.achieved, schedule.seconds(each.call), ""))
        if each.call and not (each.rule.held is None and was_stopped(each.call))
        else _unknown(each, new_rule, "the run was stopped before it ended")
        for each in quorums
    ]


def _played(result: RecordViews, step: Step | None, known: list[_Quorum], new_rule: NewRule) -> list[_Row]:
    """With the pattern's own code if `step` is given, else with steps that only have the record's shape."""
    root, source = result.record, getattr(result, "_source_", None)
    player = AsRecorded(root, plan(step) if step else root, new_rule)
    settings = source[1] if source else snapshot()
    if player.limits:
        settings = replace(settings, max_concurrency=player.limits[0], requests_per_minute=player.limits[1])
    input = input_of(result) if step and isinstance(result, Result) else ""
    experiment = Experiment(step or Played(root), input, settings, 0, interceptors=[player])
    (played,), _ = experiment.run([0], lambda trial: trial.record)
    outlook = Outlook(played, player.doubts, player.slack)
    rows = [_Row(each, outlook.verdict(each.call)) for each in _ran(played) if each.call]
    left = Counter((each.path, each.rule.layer, repr(each.item)) for each, _ in rows)
    left.update(
        {(each.path, each.rule.layer, "None"): len(known) for each, _ in rows if each.item is not None}
    )
    for each in known:
        left[key := (each.path, each.rule.layer, repr(each.item))] -= 1
        # Without a doubt it would not run at all. A layer is listed even so, since it can be asked for.
        if left[key] < 0 and (outlook.first_doubt or each.rule.layer):
            rows.append(_unknown(each, new_rule, outlook.first_doubt or ""))
    order = {
        (each.path, each.rule.layer, repr(each.item)): at for at, each in reversed(list(enumerate(known)))
    }
    return sorted(
        rows, key=lambda row: order.get((row[0].path, row[0].rule.layer, repr(row[0].item)), len(known))
    )


def _rows(
    result: RecordViews, pattern: "StepLike | None", known: list[_Quorum], new_rule: NewRule
) -> list[_Row]:
    def unknowns(rows: list[_Row]) -> int:
        return sum(row.verdict.held is None for row in rows)

    source, marks = getattr(result, "_source_", None), result.record.marks
    step = as_step(pattern) if pattern is not None else source and source[0]
    ways = []
    if (
        step and isinstance(result, Result) and marks.present is None
    ):  # a session's turn would add to its history
        with contextlib.suppress(
            SimulationError, TypeError
        ):  # it needs the real world, or a value that is lost
            ways.append(_played(result, step, known, new_rule))
    if not ways or unknowns(ways[0]):
        ways.insert(0, _played(result, None, known, new_rule))
    return min(ways, key=unknowns)


def what_if(
    result: RecordViews,
    min_success: float | None = None,
    timeout: float | None = _RECORDED,
    wait: str | None = None,
    layer: int | None = None,
    *,
    pattern: "StepLike | None" = None,
) -> "pandas.DataFrame":
    """Would the quorums of this run have held under other settings? No model, tool or function is called.

    result: a run, a loaded run or a session.
    min_success, timeout, wait: the new settings, for every quorum in it. One that is left out stays as
        recorded; `timeout=None` means no timeout.
    layer: apply them only to this layer of a `MoA`, counted from 1, and list only that.
    pattern: for a loaded run, the pattern that ran. With its code fewer answers are unknown.

    The table is like `result.quorums`, with the `seconds` that each quorum would have taken and a `note`.
    `held` is True, False or "unknown": the record cannot tell what a call that was cut off would have done,
    nor one that never ran or would get another input. `pattern.rerun(result)` finds that out.
    `achieved` counts the certain successes only. A quorum that would not run at all has no row.

    >>> what_if(result, min_success=2, wait="quorum")
    """
    from agentlab.views.tables import typed_table

    if not isinstance(result, RecordViews):
        raise TypeError(
            f"what_if() takes a Result, not a {type(result).__name__}. Get one from run(x, raises=False), "
            "from an error's .result or from agentlab.load(path)."
        )
    root = result.record
    quorums = list(_ran(root))
    unreached = list(_never_reached(root, quorums))
    if not (quorums or unreached):
        raise ValueError("This run has no quorum. Give a run of MoA, Consensus, at_least or race.")
    if layer is not None:
        check_count("layer", layer)
        layers = sorted({rule.layer for *_, rule in quorums + unreached if rule.layer})
        if layer not in layers:
            raise ValueError(f"This run has no layer {layer}. Its layers are: {str(layers)[1:-1] or 'none'}.")
    sizes = [
        len(call.children) if call else sys.maxsize
        for call, *_, rule in quorums + unreached
        if layer in (None, rule.layer)
    ]
    check_rule(
        1 if min_success is None else min_success,
        max(*sizes, 1),
        None if timeout is _RECORDED else timeout,
        wait or "all",
    )

    def new_rule(old: Tally, members: int) -> Tally:
        if layer not in (None, old.layer):
            return Tally(old.needed, old.timeout, old.wait, old.layer)
        needed = old.needed if min_success is None else count_needed(min_success, members)
        limit = old.timeout if timeout is _RECORDED else None if timeout == math.inf else timeout
        return Tally(needed, limit, wait or old.wait, old.layer)

    def changes(each: _Quorum) -> bool:
        old = replace(each.rule, achieved=0, held=None, decided_at=None)
        return each.call is not None and new_rule(old, len(each.call.children)) != old

    if any(map(changes, quorums)):
        found = _rows(result, pattern, quorums + unreached, new_rule)
    else:  # Where all went well, a route that was not taken is no open question.
        failed = not quorums or root.status in FAILURES or any(each.rule.held is False for each in quorums)
        found = _as_recorded(root, quorums + unreached * failed, new_rule)
    rows = []
    lost: dict[tuple[str, str], int] = {}  # by MoA, the first layer that would fail
    for (call, path, item, rule), verdict in found:
        if layer not in (None, rule.layer):
            continue
        notes = [verdict.note]
        if call and rule.needed > len(call.children):
            notes = [f"it has only {len(call.children)} members"]
        if rule.layer and (first := lost.get((path, repr(item)))):
            notes.append(f"layer {first} would fail before it")
        if rule.layer and verdict.held is False:
            lost.setdefault((path, repr(item)), rule.layer)
        held = "unknown" if verdict.held is None else verdict.held
        figures = (rule.needed, verdict.achieved, rule.timeout, rule.wait, held, verdict.seconds)
        rows.append((path, rule.layer, item, *figures, "; ".join(dict.fromkeys(filter(None, notes)))))
    table = typed_table(rows, _COLUMNS)
    return table if "unknown" in set(table["held"]) else table.astype({"held": bool})
