"""The one path of every model request: reuse or replay it if it is recorded, else make it, and record it."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agentlab.core.errors import ModelError, RunEndingError
from agentlab.core.frame import Frame, Run, current_frame, refuse_if_over
from agentlab.core.member import Member
from agentlab.models import local
from agentlab.models.base import Message, Model, Reply, Request
from agentlab.models.cache import CacheLookup
from agentlab.models.cache_file import Cut
from agentlab.models.cache_key import request_settings
from agentlab.models.embeddings import Embedder, EmbeddingModel
from agentlab.models.failures import EmptyReplyError
from agentlab.models.resolve import named, provider_of, resolve
from agentlab.models.reuse import RequestOutcome, keep, reusable, settings_digest
from agentlab.models.sending import LiveRequest
from agentlab.record.calls import Exchange
from agentlab.record.prompt import prompt_of
from agentlab.record.secrets import redact
from agentlab.record.text import to_data

Accept = Callable[[Reply], object]

_EMBEDDER = Embedder()
_PLAIN = (str, int, float, bool)


class SimulationError(RunEndingError):
    """A simulated run reached a real model."""


async def ask(spec: Any, request: Request, *, stream: bool = True, accept: Accept | None = None) -> Reply:
    """Put the request to the model that `spec` names, on behalf of the running call.

    Outside replay mode, a cached reply that `accept` refuses is asked anew.
    """
    frame = current_frame()
    settings = frame.run.settings
    if spec is None and settings.replays_another_model and not frame.run.trial:
        recorder = named(settings.recorded_by or local.DEFAULT)
        recorded = await _ask(frame, recorder, request, stream=stream, live=False, accept=accept)
        if recorded:
            return recorded
    model, configured = resolve(spec, settings)
    if model.options or configured:
        request = replace(request, options={**model.options, **configured, **request.options})
    reply = await _ask(frame, model, request, stream=stream, accept=accept)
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
    frame: Frame,
    model: Model,
    request: Request,
    *,
    stream: bool,
    live: bool = True,
    accept: Accept | None = None,
) -> Reply | None:
    """With `live=False`, None unless the reply is in the cache or in the run that is run again."""
    run, call = frame.run, frame.call
    if frame.over:
        await refuse_if_over(frame)
    exchange = Exchange(prompt_of(map(_redacted, request.messages)))
    exchange.model, exchange.provider = model.name, provider_of(model)
    exchange.embeds = isinstance(model, EmbeddingModel)
    request = _with_text_parts_joined(request)
    settings = None
    if not run.trial:
        settings, exchange.settings = _settings_and_digest(run, model, request)
    if model.scripted:
        call.marks.scripted = True
    before = call.model, call.exchanges
    call.model, call.exchanges = model.name, (*call.exchanges, exchange)
    if frame.rerun and (earlier := await reusable(frame, model, exchange)):
        return _replay(frame, exchange, earlier, stream=stream)
    lookup = None
    if settings is None and not model.scripted:
        raise SimulationError(
            f"A simulation never calls a real model, and {call.name!r} would call {model.name}. "
            "Give it a Scripted model, or pass like= with real runs in which it took part."
        )
    if settings and not model.scripted and (run.settings.cache or run.settings.cache_mode == "replay"):
        lookup = CacheLookup(frame, model, request, settings, exchange.messages)
        exchange.cache_entry = f"{lookup.entry.key} {lookup.entry.sample}"
        if cached := await _from_cache(frame, lookup, accept):
            return _replay(frame, exchange, cached, stream=stream)
    if not live:
        call.model, call.exchanges = before
        return None
    return await _send(LiveRequest(frame, model, request, stream=stream), exchange, lookup)


def _settings_and_digest(run: Run, model: Model, request: Request) -> tuple[dict[str, Any], str]:
    """Worked out once a run for the usual request, whose options are plain values."""
    options = request.options
    usual = not (request.tools or request.schema) and all(type(each) in _PLAIN for each in options.values())
    key = (request_settings, id(model), repr(options)) if usual else None
    if (found := run.shared.get(key)) is None:
        settings = request_settings(model, request)
        found = settings, settings_digest(model, settings), model  # held, so that its id stays its own
        if usual:
            run.shared[key] = found
    return found[0], found[1]


async def _from_cache(frame: Frame, lookup: CacheLookup, accept: Accept | None) -> RequestOutcome | None:
    entry, must_replay = lookup.find(), lookup.mode == "replay"
    if entry is None:
        return None
    if entry.cut and (cut_member := lookup.cut_member(entry)):
        await _cut_again(frame, cut_member, entry.cut)
    if entry.reply and (must_replay or accept is None or accept(entry.reply)):
        return RequestOutcome(entry.reply, None, entry.seconds)
    if entry.error and must_replay:
        error = (EmptyReplyError if entry.empty else ModelError)(entry.error, http_status=entry.http_status)
        return RequestOutcome(None, error, entry.seconds)
    return None


async def _send(sent: LiveRequest, exchange: Exchange, lookup: CacheLookup | None) -> Reply:
    call = sent.frame.call
    if lookup:
        lookup.go_live()
    call.cached, call.marks.reused, call.marks.live = False, False, sent.frame.rerun is not None
    try:
        reply = await sent.send()
    except Exception as error:
        keep(exchange, RequestOutcome(sent.last, error, sent.seconds))
        if lookup and isinstance(error, ModelError):
            lookup.record_error(error, sent.seconds)
        raise
    keep(exchange, RequestOutcome(reply, None, sent.seconds))
    if lookup:
        lookup.record_reply(reply, sent.seconds)
    return reply


def _redacted(value: Any) -> Any:
    """A copy in plain JSON types that shares its strings, among which may be whole files."""
    if isinstance(value, str):
        return redact(value if type(value) is str else str.__str__(value))
    if isinstance(value, dict):
        return {name: _redacted(part) for name, part in value.items()}
    return list(map(_redacted, value)) if isinstance(value, list) else to_data(value)


def _with_text_parts_joined(request: Request) -> Request:
    """A document's text is a part of its own only so that it is stored once. Many servers take no parts."""

    def joined(message: Message) -> Message:
        parts = message.get("content")
        if isinstance(parts, list) and all(part.get("type") == "text" for part in parts):
            return {**message, "content": "\n\n".join(part["text"] for part in parts)}
        return message

    if any(isinstance(message.get("content"), list) for message in request.messages):
        return replace(request, messages=list(map(joined, request.messages)))
    return request


def _replay(frame: Frame, exchange: Exchange, outcome: RequestOutcome, *, stream: bool) -> Reply:
    call, reply = frame.call, outcome.reply
    exchange.cached = True
    call.cached = all(each.cached for each in call.exchanges)
    call.seconds += outcome.seconds
    keep(exchange, outcome)
    if reply:
        call.add_usage(reply.tokens_in, reply.tokens_out, reply.cost)
    if outcome.error:
        raise outcome.error
    assert reply is not None
    if stream and reply.text:
        frame.emit("text", reply.text)
    return reply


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
