"""The one path of every model request: replay it if it is recorded, else make it, and record it."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlab.core.errors import ModelError, RunEndingError
from agentlab.core.frame import Frame, current_frame, refuse_if_over
from agentlab.core.member import Member
from agentlab.models import local
from agentlab.models.base import Model, Reply, Request
from agentlab.models.cache import CacheLookup
from agentlab.models.cache_file import Cut, Entry
from agentlab.models.embeddings import Embedder
from agentlab.models.failures import EmptyReplyError
from agentlab.models.resolve import named, resolve
from agentlab.models.sending import LiveRequest, add_usage
from agentlab.record.calls import Exchange
from agentlab.record.secrets import redact
from agentlab.record.text import to_data

_EMBEDDER = Embedder()


class SimulationError(RunEndingError):
    """A simulated run reached a real model."""


async def ask(spec: Any, request: Request, *, stream: bool = True) -> Reply:
    """Put the request to the model that `spec` names, on behalf of the running call."""
    frame = current_frame()
    settings = frame.run.settings
    if spec is None and settings.cache_mode == "reuse" and not frame.run.trial:
        recorded = await _ask(frame, named(local.DEFAULT), request, stream=stream, live=False)
        if recorded:
            return recorded
    model, configured = resolve(spec, settings)
    if model.options or configured:
        request = replace(request, options={**model.options, **configured, **request.options})
    reply = await _ask(frame, model, request, stream=stream)
    assert reply is not None
    return reply


async def similarities(text: str, candidates: Sequence[str]) -> list[float] | None:
    """How near in meaning each candidate is to the text; None unless the default model is a local one."""
    frame = current_frame()
    settings = frame.run.settings
    is_local = isinstance(resolve(None, settings)[0], local.Local)
    if not is_local and (settings.cache_mode != "reuse" or frame.run.trial):
        return None
    listed = json.dumps(list(candidates), ensure_ascii=False)
    request = Request([{"role": "system", "content": listed}, {"role": "user", "content": text}])
    reply = await _ask(frame, _EMBEDDER, request, stream=False, live=is_local)
    return json.loads(reply.text) if reply else None


async def _ask(
    frame: Frame, model: Model, request: Request, *, stream: bool, live: bool = True
) -> Reply | None:
    run, call = frame.run, frame.call
    if frame.over:
        await refuse_if_over(frame)
    lookup = entry = None
    if model.scripted:
        call.marks.scripted = True
    elif run.trial:
        raise SimulationError(
            f"A simulation never calls a real model, and {call.name!r} would call {model.name}. "
            "Give it a Scripted model, or pass like= with real runs in which it took part."
        )
    elif run.settings.cache or run.settings.cache_mode == "replay":
        lookup = CacheLookup(frame, model, request)
        entry = lookup.find()
    if not (entry or live):
        return None
    exchange = Exchange([_redacted(message) for message in request.messages])
    exchange.cache_entry = f"{lookup.entry.key} {lookup.entry.sample}" if lookup else None
    call.model, call.exchanges = model.name, (*call.exchanges, exchange)
    if lookup and entry:
        if entry.cut and (cut_member := lookup.cut_member(entry)):
            await _cut_again(frame, cut_member, entry.cut)
        if entry.reply or (entry.error and lookup.mode == "replay"):
            return await _replay(frame, exchange, entry, stream=stream)
        if not live:
            return None
    if lookup:
        lookup.go_live()
    call.cached = False
    sent = LiveRequest(frame, model, request, stream=stream)
    try:
        reply = await sent.send()
    except ModelError as error:
        if lookup:
            lookup.record_error(error, sent.seconds)
        raise
    finally:
        if sent.last:
            _keep(exchange, sent.last)
    if lookup:
        lookup.record_reply(reply, sent.seconds)
    return reply


def _redacted(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    plain = isinstance(content, str) and "tool_calls" not in message
    return {**message, "content": redact(message["content"])} if plain else dict(to_data(message))


def _keep(exchange: Exchange, reply: Reply) -> None:
    calls = [f"{call.name}({call.arguments})" for call in reply.tool_calls]
    exchange.reply = redact("\n".join(filter(None, [reply.text, *calls]))) if calls else reply.text
    exchange.thinking, exchange.truncated = reply.thinking, reply.truncated


async def _replay(frame: Frame, exchange: Exchange, entry: Entry, *, stream: bool) -> Reply:
    call = frame.call
    exchange.cached = True
    call.cached = all(each.cached for each in call.exchanges)
    call.seconds += entry.seconds
    if entry.reply is None:
        raise (EmptyReplyError if entry.empty else ModelError)(
            entry.error or "", http_status=entry.http_status
        )
    _keep(exchange, entry.reply)
    add_usage(frame, entry.reply)
    if stream and entry.reply.text:
        frame.emit("text", entry.reply.text)
    return entry.reply


async def _cut_again(frame: Frame, cut_member: Member, cut: Cut) -> None:
    """End as in the recording. Returns if, this time, the others need this member after all."""
    assert cut_member.group is not None
    before = {call: (call.cached, call.seconds) for call in (frame.call, cut_member.frame.call)}
    for call in before:
        call.cached, call.seconds = True, cut.seconds
    if cut.status == "timeout" and frame.run.settings.cache_mode == "replay":
        await asyncio.sleep(0)
        cut_member.time_out()
    else:
        await cut_member.group.hold_back(cut_member, cut.status)
    await refuse_if_over(frame)
    for call, state in before.items():
        call.cached, call.seconds = state
