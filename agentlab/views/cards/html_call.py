"""One call in full, as HTML: the exact messages, the raw replies, the scores and the requests."""

from collections.abc import Iterator
from typing import Any

from agentlab.record.calls import UNFINISHED, Call, Exchange
from agentlab.record.places import Placed
from agentlab.record.routes import ranked_scores
from agentlab.record.text import to_text
from agentlab.record.usage import price_unknown
from agentlab.views.cards.html_files import file_list, thumbnail
from agentlab.views.cards.markup import brief, chips, dim, div, esc, fitting, fold, mark, pre, table
from agentlab.views.listing import failed_itself
from agentlab.views.words.decision_reason import reason
from agentlab.views.words.wording import clock, count, decider, money, shown_model, shown_status, tags

_LISTED, _IMAGES = 20, 4


def call_fold(row: Placed, length: int) -> str:
    call = row.call
    said = call.error or ("" if call.output is None else _outcome(call))
    return fold(f"{call_title(row)} {dim(brief(said, 70))}", call_detail(row, length))


def call_title(row: Placed) -> str:
    call = row.call
    item = "" if row.item is None else f"item {brief(row.item, 30)}"
    status = "" if call.status == "ok" else call.status
    figures = dim(item, status, "" if call.status == "running" else clock(call.seconds))
    title = f"{mark(shown_status(call))} <b>{brief(row.name)}</b> {figures} {chips(tags(call))}"
    if call.kind == "decision" and call.status == "ok" and call.parent and failed_itself(call.parent):
        title += f" {mark(call.parent.status)} then {brief(call.parent.error, 120)}"
    return title


def _outcome(call: Call) -> str:
    return f"→ {call.output or 'nobody'}" if call.kind == "decision" else call.output or ""


def call_detail(row: Placed, length: int) -> str:
    """Each text is cut to `length` characters, and the earliest messages go if there are very many."""
    call = row.call
    parts = [part for part in _parts(call, length) if part]
    kept = fitting(reversed(parts), 16 * length + 4000)[::-1]
    dropped = div(dim(f"… {count(len(parts) - len(kept), 'earlier part')}")) if len(kept) < len(parts) else ""
    return div(dim(*_figures(row))) + dropped + "".join(kept)


def _figures(row: Placed) -> Iterator[str]:
    call = row.call
    yield f"{call.kind} {brief(call.id, 40)}" + (f" in {brief(row.path, 120)}" if row.path else "")
    if call.kind == "decision" and (by := decider(call)):
        yield f"decided by {brief(by)}"
    elif model := shown_model(call):
        yield brief(model)
    if call.tokens_in is not None or call.tokens_out is not None:
        yield f"{call.tokens_in or 0:,} tokens in, {call.tokens_out or 0:,} out"
    if price_unknown(call):
        yield "cost unknown"
    elif call.cost is not None and not call.marks.scripted:
        yield money(call.cost) + " when recorded" * call.replayed


def _text(label: str, text: str | None, length: int) -> str:
    return "" if text is None else div(dim(label)) + pre(text, length)


def _parts(call: Call, length: int) -> Iterator[str]:
    scores = ranked_scores(call)[:_LISTED]
    # An embedder's request and reply are no conversation; the scores say it better.
    exchanges = (call.exchanges[1:] if call.marks.handed_over else ()) if scores else call.exchanges
    yield _text("code", call.marks.code, length)
    yield file_list(call.files)
    if not exchanges:
        yield _text("input", call.input, length)
    earlier: list[dict[str, Any]] = []
    for number, exchange in enumerate(exchanges, 1):
        messages = list(exchange.messages)
        repeated = len(earlier) if messages[: len(earlier)] == earlier else 0
        if len(exchanges) > 1:
            yield div(f"<b>Prompt {number}</b>", dim("the messages above, and then" if repeated else ""))
        yield from _exchange(exchange, messages[repeated:], {file.content for file in call.files}, length)
        earlier = messages
    if scores:
        yield table(([brief(label), f"{score:.2f}"] for label, score in scores), "tn", ["option", "score"])
    yield div(esc(reason(call) or ""))
    nearest = (
        [brief(text, 120), brief(label), f"{score:.2f}"] for text, label, score in call.marks.nearest or ()
    )
    yield table(nearest, "wtn", ["nearest example", "route", "similarity"])
    if call.kind == "decision" and call.output is not None:
        yield _text("chose", call.output or "nobody", length)
    elif not exchanges or exchanges[-1].reply != call.output:
        yield _text("output" + ", as edited" * (call.origin == "edited"), call.output, length)
    yield _text("error" + ", as edited" * (call.origin == "edited"), call.error, length)
    if any(each.error not in (None, UNFINISHED, call.error) for each in call.attempts):
        requests = (
            [str(number), esc(each.http_status or ""), clock(each.seconds), brief(each.error or "ok", 120)]
            for number, each in list(enumerate(call.attempts, 1))[-_LISTED:]
        )
        yield table(requests, "nnnw", ["request", "HTTP", "time", "outcome"])


def _exchange(
    exchange: Exchange, messages: list[dict[str, Any]], listed: set[str], length: int
) -> Iterator[str]:
    """`listed` has the images whose thumbnails are shown already."""
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else [content]
        calls = [to_text(each.get("function", each)) for each in message.get("tool_calls") or ()]
        text = "\n".join(filter(None, ["\n\n".join(map(_part_text, parts)), *calls]))
        yield _text(brief(message.get("role")), text, length)
        urls = [url for url in map(_image_url, parts) if url and url not in listed]
        yield div(*map(thumbnail, urls[:_IMAGES]))
    if exchange.thinking:
        yield fold(dim("thinking"), pre(exchange.thinking, length))
    yield _text("reply" + ", cut at the token limit" * exchange.truncated, exchange.reply, length)


def _part_text(part: Any) -> str:
    """Any part but text is only named, since it may hold a file's bytes."""
    if isinstance(part, dict) and "type" in part:
        return (
            to_text(part.get("text")) if part["type"] == "text" else f"[{part['type']}]".replace("_url", "")
        )
    return to_text(part)


def _image_url(part: Any) -> str:
    image = part.get("image_url") if isinstance(part, dict) else None
    return str(image.get("url", "")) if isinstance(image, dict) else ""
