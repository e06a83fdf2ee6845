"""The one path of every model request: through the interceptors to the model, and into the record."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentlab.core.errors import RunEndingError
from agentlab.core.frame import Frame, current_frame, refuse_if_over
from agentlab.core.interceptors import through
from agentlab.core.run import Run
from agentlab.models import local
from agentlab.models.base import DEEPEST_ARGUMENTS, Message, Model, Reply, Request
from agentlab.models.cache_key import digest, request_settings
from agentlab.models.embeddings import Embedder, EmbeddingModel
from agentlab.models.own_code import code_of
from agentlab.models.resolve import named, provider_of, resolve
from agentlab.models.scripted import bound_values_of, script_of
from agentlab.models.sending import LiveRequest
from agentlab.record.calls import Exchange, Origin
from agentlab.record.prompt import prompt_of
from agentlab.record.secrets import redact
from agentlab.record.text import describe, is_deeper_than, to_data, to_text
from agentlab.record.writer import add_exchange, count_replayed, set_exchange_origin, write
from agentlab.store.typed_values import is_json

Accept = Callable[[Reply], object]

_EMBEDDER = Embedder()
_PLAIN = frozenset({str, int, float, bool})


class SimulationError(RunEndingError):
    """A simulated run reached a real model."""


class _KnownSettings(dict[tuple[int, str], tuple[dict[str, Any], str, str, Any, Model]]):
    """For a run's usual requests, whose options are plain values. Each model is held, so that its id stays its own."""


class _KnownCode(dict[int, tuple[str, Model]]):
    """Of the users' own models in a run, by their ids."""


@dataclass(slots=True)
class Asking:
    """A request on its way through the interceptors."""

    run: Run
    model: Model
    request: Request
    exchange: Exchange  # its place in the record
    live: bool  # whether it may be sent
    accept: Accept | None  # whether a cached reply will do
    fresh: bool = False  # no recording may answer it
    origin_if_sent: Origin = "live"
    _settings: dict[str, Any] | None = None

    def settings(self) -> dict[str, Any]:
        """All but the messages that changes the reply. The exchange gets its digests."""
        if self._settings is None:
            model, request, known = self.model, self.request, self.run.state(_KnownSettings)
            given = request.options
            plain = not (request.tools or request.schema) and _PLAIN.issuperset(map(type, given.values()))
            key = (id(model), repr(given)) if plain else None
            if key is None or (found := known.get(key)) is None:
                settings = request_settings(model, request)
                options = digest([settings.get(name) for name in ("options", "tools", "schema")], 6)
                suffix = f"-{digest(bound, 8)}" if (bound := bound_values_of(model)) else ""
                whole = digest([settings, script_of(model)], 12) + suffix
                found = settings, whole, options, self._code(), model
                if key:
                    known[key] = found
            exchange = self.exchange
            self._settings, exchange.settings, exchange.options, exchange.code, _ = found
        return self._settings

    def _code(self) -> Any:
        if not (model := self.model)._finds_settings_:
            return None
        codes = self.run.state(_KnownCode)
        return (codes.get(id(model)) or codes.setdefault(id(model), (code_of(model), model)))[0]


@dataclass(slots=True)
class Outcome:
    """How a request ended. One that failed may have a reply too, such as one that a filter stopped."""

    reply: Reply | None
    error: BaseException | None
    seconds: float
    origin: Origin | None = None  # where it came from, if it was not sent


async def ask(spec: Any, request: Request, *, stream: bool = True, accept: Accept | None = None) -> Reply:
    """Put the request to the model that `spec` names, on behalf of the running call.

    Outside replay mode, a cached reply that `accept` refuses is asked anew.
    """
    frame = current_frame()
    settings = frame.run.settings
    if spec is None and settings.replays_another_model and not frame.run.clock.virtual:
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
    if not is_local and (settings.cache_mode != "reuse" or frame.run.clock.virtual):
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
    """With `live=False`, None unless an interceptor has the reply."""
    run, call = frame.run, frame.call
    if frame.over:
        await refuse_if_over(frame)
    messages = list(map(_as_recorded, request.messages))
    exchange = Exchange(prompt_of(messages))
    exchange.model, exchange.provider = model.name, provider_of(model)
    exchange.embeds = isinstance(model, EmbeddingModel)
    for message in messages:
        if type(message.get("content")) is list:
            request = _with_text_parts_joined(request)
            break
    asking = Asking(run, model, request, exchange, live, accept)
    if not run.clock.virtual:  # there it would only slow the trials down
        asking.settings()
    if model.slots:
        run.slots[model.name] = model.slots
    before = call.model, call.exchanges
    add_exchange(call, exchange, scripted=model.scripted)
    if frame.interceptors and (hooks := frame.interceptors.around_request):
        outcome: Outcome | None = await through(
            hooks, functools.partial(_send, frame, asking, stream), call, asking
        )
    else:
        outcome = await _send(frame, asking, stream)
    if outcome is None:
        write(call, model=before[0], exchanges=before[1])
        return None
    _keep(exchange, outcome)
    reply = outcome.reply
    if outcome.origin:
        count_replayed(call, exchange, outcome.origin)
    if outcome.error:
        raise outcome.error
    if outcome.origin and stream and reply and reply.text:
        frame.emit("text", reply.text)
    return reply


async def _send(frame: Frame, asking: Asking, stream: bool) -> Outcome | None:
    if frame.run.clock.virtual and not asking.model.scripted:
        raise SimulationError(
            f"A simulation never calls a real model, and {frame.call.name!r} would call {asking.model.name}. "
            "Give it a Scripted model, or pass like= with real runs in which it took part."
        )
    if not asking.live:
        return None
    set_exchange_origin(frame.call, asking.exchange, asking.origin_if_sent)
    sent = LiveRequest(frame, asking.model, asking.request, stream=stream)
    try:
        reply = await sent.send()
        return Outcome(reply if asking.model.scripted else _in_json_types(reply), None, sent.seconds)
    except Exception as error:
        return Outcome(sent.last, error, sent.seconds)


def _in_json_types(reply: Reply) -> Reply:
    """As a cache or a saved run will give it back, so that a replay goes on as this run does."""

    def plain(value: Any) -> Any:
        if is_json(value):
            return value
        return to_text(value) if is_deeper_than(DEEPEST_ARGUMENTS, value) else to_data(value)

    def fields(given: dict[str, Any]) -> dict[str, Any]:
        return {str(name): plain(value) for name, value in given.items()}

    if reply.tool_calls or reply.provider_fields:
        reply.provider_fields = fields(reply.provider_fields)
        reply.tool_calls = [
            replace(call, arguments=plain(call.arguments), provider_fields=fields(call.provider_fields))
            for call in reply.tool_calls
        ]
    return reply


def _keep(exchange: Exchange, outcome: Outcome) -> None:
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
        calls = [{name: part for name, part in vars(call).items() if part} for call in reply.tool_calls]
        exchange.tool_reply = to_data(
            {"text": reply.text, "tool_calls": calls, "provider_fields": reply.provider_fields}
        )


def _as_recorded(message: Message) -> Message:
    if len(message) == 2 and type(text := message.get("content")) is type(role := message.get("role")) is str:
        return {"role": role, "content": redact(text)}  # nearly all are of this form
    recorded: Message = _redacted(message)
    return recorded


def _redacted(value: Any) -> Any:
    """A copy in plain JSON types that shares its strings, among which may be whole files."""
    if isinstance(value, str):
        return redact(value if type(value) is str else str.__str__(value))
    if isinstance(value, dict):
        return {str(name): _redacted(part) for name, part in value.items()}
    return list(map(_redacted, value)) if isinstance(value, list) else to_data(value)


def _with_text_parts_joined(request: Request) -> Request:
    """A document's text is a part of its own only so that it is stored once. Many servers take no parts."""

    def joined(message: Message) -> Message:
        parts = message.get("content")
        if isinstance(parts, list) and all(part.get("type") == "text" for part in parts):
            return {**message, "content": "\n\n".join(part["text"] for part in parts)}
        return message

    return replace(request, messages=list(map(joined, request.messages)))
