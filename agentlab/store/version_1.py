"""Works out, once at loading, what a run saved in format 1 does not say outright."""

import ast
import contextlib
import json
import re
from itertools import pairwise
from typing import Any

from agentlab.record.calls import FAILURES, UNFINISHED, Call, Exchange
from agentlab.store.typed_values import restore_table

_TIMED_OUT = re.compile(r"TimeoutError: .* gave no answer within its timeout of ([\d.e+-]+) s", re.DOTALL)
_TOOL_CALL = re.compile(r"^([^\s()]*)\((.*?)\)(?=\n[^\s()]*\(|\Z)", re.DOTALL | re.MULTILINE)


def complete(root: Call) -> None:
    root.marks.from_version_1 = True
    with contextlib.suppress(ValueError):
        # Format 1 wrote 42 and "42" alike. Text that is exactly what a value gives is taken for that value.
        value = json.loads(root.input)
        if not isinstance(value, str) and json.dumps(value, ensure_ascii=False) == root.input:
            root.input_data = None if root.kind == "agent" else root.input
    for call in root.walk():
        if call.status == "timeout" and (met := _TIMED_OUT.match(call.error or "")):
            call.marks.timeout = float(met[1])
        for first, second in pairwise(call.ordered_children()):
            if _side_by_side(call, first, second):
                first.marks.batch = second.marks.batch = first.marks.batch or int(first.id.split(".")[-1])
        if call.exchanges:
            _complete_exchanges(call)


def _side_by_side(parent: Call, first: Call, second: Call) -> bool:
    if parent.tally or (first.item is not None and second.item is not None):
        return True
    if parent.marks.session or parent.kind == "function" or first.id.count(".") > parent.id.count(".") + 1:
        return False
    if not any(call.replayed for call in first.walk()):
        return second.start < first.start + first.seconds
    return first.status == "ok" and list(first.sources) == list(second.sources)


def _complete_exchanges(call: Call) -> None:
    """The call's figures go to its last exchange, since it holds only their sums."""
    for exchange, following in pairwise(call.exchanges):
        said = following.messages[len(exchange.messages) :]
        if said and "tool_calls" in said[0]:
            _read_tool_calls(exchange, said[0])
        elif not (exchange.reply or "").strip():
            exchange.error = "EmptyReplyError: The reply was empty."
    last = call.exchanges[-1]
    last.tokens_in, last.tokens_out, last.cost = call.tokens_in, call.tokens_out, call.cost
    last.seconds = call.seconds if call.replayed else sum(attempt.seconds for attempt in call.attempts)
    attempt = call.attempts[-1] if call.attempts and not last.cached else None
    failed = call.status in FAILURES and call.marks.timeout is None
    if failed and (not (last.reply or "").strip() or (attempt and attempt.error not in (None, UNFINISHED))):
        unread = (call.error or "").startswith("DecisionError")
        last.error = "EmptyReplyError: The reply was empty." if unread else call.error
        last.http_status = attempt.http_status if attempt else None
    elif call.kind == "agent" and (call.status != "ok" or call.marks.chosen):
        _read_tool_calls(last, {})


def _read_tool_calls(exchange: Exchange, message: dict[str, Any]) -> None:
    """From the reply's lines, since `message`, which went back to the model, has mended names and arguments."""
    reply = exchange.reply or ""
    found = list(_TOOL_CALL.finditer(reply, len(message.get("content") or "")))
    ids = [each["id"] for each in message.get("tool_calls", ())] + [""] * len(found)
    calls = [
        {"name": each[1], "arguments": _arguments(each[2]), "id": id}
        for each, id in zip(found, ids, strict=False)
    ]
    if calls:
        exchange.tool_reply = {"text": reply[: max(found[0].start() - 1, 0)], "tool_calls": calls}


def _arguments(text: str) -> Any:
    """JSON text as it is; a dict was written as Python."""
    try:
        json.loads(text)
    except ValueError:
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            if isinstance(written := ast.literal_eval(text), dict):
                return written
    return text


def input_of(root: Call) -> Any:
    """That format has only a table's JSON, with the labels mixed in. A `MapReduce` of the table kept the rest."""
    mapped = (call.items for call in root.walk() if call.input == root.input)
    items, cells = next((each for each in mapped if each and each.dtypes), None), root.input_value
    if items is None or isinstance(cells, str):
        return cells
    import pandas

    labels = [tuple(label) if isinstance(label, list) else label for label in items.labels]
    dates = items.dtypes[0] if items.dtypes[0].startswith("datetime64") else None
    index = restore_table("Index", [labels, items.names, dates])
    if isinstance(cells, dict):
        cells = list(cells.values())
    elif items.columns and all(isinstance(row, dict) and row.keys() >= {*items.columns} for row in cells):
        return pandas.DataFrame(cells, index=index, columns=items.columns, dtype=object)
    elif index.dtype.kind != "i" or index.name is not None:  # repeated labels, each beside its value
        cells = [value for _, value in cells]
    return pandas.Series(cells, index=index, name=next(iter(items.columns), None), dtype=object)
