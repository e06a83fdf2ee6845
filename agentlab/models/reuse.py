"""A request's outcome into the record, and out of it again for a rerun."""

from dataclasses import dataclass
from typing import Any

from agentlab.core.frame import Frame
from agentlab.core.rerun import Rerun
from agentlab.core.rerun_timing import pass_time, wait_to_be_cut
from agentlab.models.base import Model, Reply, ToolCall
from agentlab.models.cache_key import digest
from agentlab.models.scripted import Scripted
from agentlab.record.calls import Call, Exchange
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.secrets import redact
from agentlab.record.text import describe, to_data
from agentlab.store.files import to_fields


@dataclass(slots=True)
class RequestOutcome:
    """A failed request may have a reply too, such as one that a filter stopped."""

    reply: Reply | None
    error: BaseException | None
    seconds: float


def keep(exchange: Exchange, outcome: RequestOutcome) -> None:
    exchange.seconds = outcome.seconds
    if (error := outcome.error) is not None:
        exchange.error, exchange.exception = describe(error), error
        exchange.http_status = getattr(error, "http_status", None)
    if (reply := outcome.reply) is None:
        return
    exchange.reply, exchange.thinking, exchange.truncated = reply.text, reply.thinking, reply.truncated
    exchange.tokens_in, exchange.tokens_out, exchange.cost = reply.tokens_in, reply.tokens_out, reply.cost
    if reply.tool_calls:
        lines = [reply.text, *(f"{call.name}({call.arguments})" for call in reply.tool_calls)]
        exchange.reply = redact("\n".join(filter(None, lines)))
        calls = list(map(to_fields, reply.tool_calls))
        exchange.tool_reply = to_data(
            {"text": reply.text, "tool_calls": calls, "provider_fields": reply.provider_fields}
        )


def _outcome_of(exchange: Exchange) -> RequestOutcome:
    reply = error = None
    if exchange.reply is not None:
        said = exchange.tool_reply or {"text": exchange.reply}
        reply = Reply(
            said["text"],
            tool_calls=[ToolCall(**call) for call in said.get("tool_calls", ())],
            thinking=exchange.thinking,
            truncated=exchange.truncated,
            tokens_in=exchange.tokens_in,
            tokens_out=exchange.tokens_out,
            cost=exchange.cost,
            provider_fields=said.get("provider_fields", {}),
        )
    if exchange.error is not None:
        error = rebuild_error(exchange.error, exchange.exception)
        if exchange.http_status:
            vars(error)["http_status"] = exchange.http_status
    return RequestOutcome(reply, error, exchange.seconds)


def settings_digest(model: Model, settings: dict[str, Any]) -> str:
    """Another script is another model."""
    return digest([settings, model._script() if isinstance(model, Scripted) else None], 12)


async def reusable(frame: Frame, model: Model, exchange: Exchange) -> RequestOutcome | None:
    """The earlier run's outcome of the same request. One that was cut off then is cut off again in here."""
    rerun, call = frame.rerun, frame.call
    assert isinstance(rerun, Rerun)
    if isinstance(model, Scripted):  # a live reply goes on where the reused ones left off
        model._played[None] = max(model._played.get(None, 0), rerun.requests_to[model])
        rerun.requests_to[model] += 1
    earlier, found = rerun.earlier_exchange(frame, exchange) or (frame.earlier, None)
    # Shown as reused already, in case it is cut off while it waits.
    before = call.cached, call.marks.reused, exchange.cached
    exchange.cached = True
    call.cached = call.marks.reused = all(each.cached for each in call.exchanges)
    if found and found.ended:
        await pass_time(frame, found.seconds)
        return _outcome_of(found)
    if rerun.was_cut(frame) and (found or _was_cut_before_asking(earlier, call)):
        await wait_to_be_cut(frame, paid=True)
    call.cached, call.marks.reused, exchange.cached = before
    return None


def _was_cut_before_asking(earlier: Call | None, call: Call) -> bool:
    return (
        earlier is not None and earlier.status == "cancelled" and len(earlier.exchanges) < len(call.exchanges)
    )
