"""`what_if`: recorded quorums under other settings."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agentlab.core.checks import check_count
from agentlab.core.quorum import check_rule
from agentlab.core.result import Recorded
from agentlab.lab.quorum.verdicts import Verdict, judge, member_ends
from agentlab.record.calls import Call, Tally
from agentlab.record.places import Placed, inner_path, placed_calls

if TYPE_CHECKING:
    import pandas

_RECORDED: Any = type("Recorded", (), {"__repr__": lambda self: "as recorded"})()
_COLUMNS = {
    "path": None, "layer": "Int64", "item": object, "needed": "int64", "achieved": "int64",
    "timeout": "float64", "wait": None, "held": object, "seconds": "float64", "note": None,
}  # fmt: skip


def _quorums(root: Call) -> Iterator[tuple[Placed, Tally, bool]]:
    """Each quorum with its rule and whether it ran. A MoA's last one is followed by those never reached."""
    for placed in placed_calls(root):
        call = placed.call
        if call.tally is None or call.status == "planned":
            continue
        yield placed, call.tally, True
        moa, number = call.parent, call.tally.layer
        if moa and number and not any(each.tally and each.tally.layer == number + 1 for each in moa.children):
            for later, (needed, timeout, wait) in enumerate((moa.marks.layers or [])[number:], number + 1):
                yield placed, Tally(needed, timeout, wait, later), False


def _explain(verdict: Verdict, members: int, needed: int) -> str:
    if needed > members:
        return f"it has only {members} members"
    return "; ".join(f"{ending.name} was cut off at {ending.seconds:.3g} s" for ending in verdict.unknown)


def what_if(
    result: Recorded,
    min_success: int | None = None,
    timeout: float | None = _RECORDED,
    wait: str | None = None,
    layer: int | None = None,
) -> "pandas.DataFrame":
    """Would the quorums of this run have held under other settings? No model is called.

    A setting that is left out stays as recorded; `timeout=None` means no timeout. `layer` picks one
    layer of a `MoA`, counted from 1.

    The table is like `result.quorums`, with the `seconds` that each quorum would have taken and a `note`.
    `held` is True, False or "unknown": the record cannot tell what a call that was cut off would have
    done, nor a layer that never ran. `achieved` counts the certain successes only.
    """
    from agentlab.views.tables import _table

    if not isinstance(result, Recorded):
        raise TypeError(
            f"what_if() takes a Result, not a {type(result).__name__}. Get one from run(x, raises=False), "
            "from an error's .result or from agentlab.load(path)."
        )
    quorums = list(_quorums(result.record))
    if not quorums:
        raise ValueError("This run has no quorum. Give a run of MoA, Consensus, at_least or race.")
    if layer is not None:
        check_count("layer", layer)
        layers = sorted({rule.layer for _, rule, _ in quorums if rule.layer})
        if layer not in layers:
            raise ValueError(f"This run has no layer {layer}. Its layers are: {str(layers)[1:-1] or 'none'}.")
        quorums = [each for each in quorums if each[1].layer == layer]
    needed = 1 if min_success is None else min_success
    largest = max(len(placed.call.children) if ran else needed for placed, _, ran in quorums)
    check_rule(
        needed, max(largest, 1), None if timeout is _RECORDED else timeout, "all" if wait is None else wait
    )

    rows = []
    lost: dict[Call | None, int] = {}  # by MoA, the first layer that would fail
    for placed, old, ran in quorums:
        call, needed = placed.call, min_success or old.needed
        limit = old.timeout if timeout is _RECORDED else None if timeout == math.inf else timeout
        verdict, notes = Verdict(None, 0, math.nan, []), ["this layer never ran"]
        if ran:
            verdict = judge(member_ends(call), needed, limit, wait or old.wait)
            notes = [_explain(verdict, len(call.children), needed)]
        if old.layer and call.parent in lost:
            notes.append(f"layer {lost[call.parent]} would fail before it")
        elif old.layer and verdict.held is False:
            lost[call.parent] = old.layer
        held = "unknown" if verdict.held is None else verdict.held
        rule = (needed, verdict.achieved, limit, wait or old.wait)
        note = "; ".join(filter(None, notes))
        rows.append((inner_path(placed), old.layer, placed.item, *rule, held, verdict.seconds, note))
    table = _table(rows, _COLUMNS)
    return table if "unknown" in set(table["held"]) else table.astype({"held": bool})
