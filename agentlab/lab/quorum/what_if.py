"""`what_if`: recorded quorums under other settings."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agentlab.core.checks import check_count, count_needed
from agentlab.core.quorum import check_rule
from agentlab.core.result import Recorded
from agentlab.lab.quorum.outlook import Outlook
from agentlab.lab.quorum.verdicts import Verdict
from agentlab.record.calls import FAILURES, Call, Tally
from agentlab.record.places import inner_path, placed_calls

if TYPE_CHECKING:
    import pandas

_RECORDED: Any = type("Recorded", (), {"__repr__": lambda self: "as recorded"})()
_COLUMNS = {
    "path": None, "layer": "Int64", "item": object, "needed": "int64", "achieved": "int64",
    "timeout": "float64", "wait": None, "held": object, "seconds": "float64", "note": None,
}  # fmt: skip


def _quorums(root: Call) -> Iterator[tuple[Call | None, str, Any, Tally]]:
    """Each quorum that ran, with its path, item and rule. A MoA's layers that never ran have no call."""
    for placed in placed_calls(root):
        call = placed.call
        if call.tally is None or call.status == "planned":
            continue
        yield call, inner_path(placed), placed.item, call.tally
        moa, number = call.parent, call.tally.layer
        if moa and number and not any(each.tally and each.tally.layer == number + 1 for each in moa.children):
            for later, (needed, timeout, wait) in enumerate((moa.marks.layers or [])[number:], number + 1):
                yield None, inner_path(placed), placed.item, Tally(needed, timeout, wait, later)


def _never_reached(root: Call, listed: list[Any]) -> Iterator[tuple[None, str, None, Tally]]:
    seen = Counter((path, rule.layer) for _, path, _, rule in listed)
    for path, layer, needed, timeout, wait in root.marks.quorums or ():
        seen[path, layer] -= 1
        if seen[path, layer] < 0:
            yield None, path, None, Tally(needed, timeout, wait, layer)


def _explain(verdict: Verdict, members: int, needed: int) -> str:
    if needed > members:
        return f"it has only {members} members"
    return "; ".join(f"{ending.name} was cut off at {ending.seconds:.3g} s" for ending in verdict.unknown)


def what_if(
    result: Recorded,
    min_success: float | None = None,
    timeout: float | None = _RECORDED,
    wait: str | None = None,
    layer: int | None = None,
) -> "pandas.DataFrame":
    """Would the quorums of this run have held under other settings? No model is called.

    result: a run, a loaded run or a session.
    min_success, timeout, wait: the new settings, for every quorum in it. One that is left out stays as
        recorded; `timeout=None` means no timeout.
    layer: apply them only to this layer of a `MoA`, counted from 1, and list only that.

    The table is like `result.quorums`, with the `seconds` that each quorum would have taken and a `note`.
    `held` is True, False or "unknown": the record cannot tell what a call that was cut off would have done,
    nor one that never ran or would get another input. `pattern.rerun(result)` finds that out.
    `achieved` counts the certain successes only.

    >>> what_if(result, min_success=2, wait="quorum")
    """
    from agentlab.views.tables import _table

    if not isinstance(result, Recorded):
        raise TypeError(
            f"what_if() takes a Result, not a {type(result).__name__}. Get one from run(x, raises=False), "
            "from an error's .result or from agentlab.load(path)."
        )
    root = result.record
    quorums = list(_quorums(root))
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

    outlook = Outlook(root, new_rule)
    # Where all went well and would go alike, a route that was not taken is no open question.
    if not quorums or outlook.differs or any(call.status in FAILURES for call in (root, *outlook.judged)):
        quorums += unreached
    rows = []
    lost: dict[tuple[str, str], int] = {}  # by MoA, the first layer that would fail
    for call, path, item, old in quorums:
        if call is None:
            rule, verdict = new_rule(old, old.needed), Verdict(None, 0, math.nan, [])
            notes = ["this layer never ran" if old.layer else "it never ran"]
            notes += [
                f"layer {first} would fail before it" for first in [lost.get((path, repr(item)))] if first
            ]
        else:
            judged = outlook.judged[call]
            rule, verdict = judged.rule, judged.verdict
            notes = [_explain(verdict, len(call.children), rule.needed), judged.doubt]
            if judged.doubt:
                verdict = Verdict(None, 0, math.nan, [])
            if old.layer and verdict.held is False and layer in (None, old.layer):
                lost.setdefault((path, repr(item)), old.layer)
        if layer in (None, old.layer):
            held = "unknown" if verdict.held is None else verdict.held
            figures = (rule.needed, verdict.achieved, rule.timeout, rule.wait, held, verdict.seconds)
            rows.append((path, old.layer, item, *figures, "; ".join(filter(None, notes))))
    table = _table(rows, _COLUMNS)
    return table if "unknown" in set(table["held"]) else table.astype({"held": bool})
