"""The record as OpenTelemetry spans: one for each call, and below it one for each model request."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentlab.record.calls import FAILURES, UNFINISHED, Attempt, Call, Exchange
from agentlab.record.tags import is_simulated, reply_tags
from agentlab.record.timing import Schedule
from agentlab.views.exports.otel_messages import call_content, exchange_content, finish_reason

try:
    from opentelemetry import trace
except ImportError:
    raise ImportError('to_otel needs OpenTelemetry. In agentlab\'s folder: pip install ".[otel]"') from None

# For each kind of call that the conventions know: its operation, and the attribute that holds its name.
_OPERATIONS = {
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "pattern": ("invoke_workflow", "gen_ai.workflow.name"),
}
# The conventions' names, where litellm's prefix differs.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "cohere_chat": "cohere",
    "ollama_chat": "ollama",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_WELL_KNOWN = (*_PROVIDERS, "anthropic", "groq", "local", "ollama", "openai", "openrouter")
_FLUSH_EVERY = 1000  # spans. The SDK's queue holds 2,048, and drops what does not fit.


@dataclass(slots=True)
class _Span:
    name: str
    start: float  # in seconds since the outermost call began
    end: float
    attributes: dict[str, Any]
    error: str | None
    kind: trace.SpanKind = trace.SpanKind.INTERNAL


def to_otel(root: Call, began: float, provider: Any, content: bool) -> None:
    provider = provider or trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        warnings.warn(
            "No spans were sent, because OpenTelemetry has no tracer provider. Pass one to to_otel(), or call "
            "opentelemetry.trace.set_tracer_provider() first.",
            stacklevel=3,
        )
        return
    _Export(provider, root, began, content).send(root, None)


class _Export:
    def __init__(self, provider: Any, root: Call, began: float, content: bool) -> None:
        self._provider, self._tracer = provider, provider.get_tracer("agentlab")
        self._schedule, self._origin = Schedule(root), round((began + root.start) * 1e9)
        self._content, self._sent = content, 0

    def send(self, call: Call, parent: Any) -> None:
        start, end = self._schedule.spans[call]
        context = self._emit(self._of_call(call, start, end), parent)
        for exchange, attempt in _requests(call):
            self._emit(self._of_request(call, exchange, attempt, start), context)
        for child in self._schedule.children[call]:
            if child.status != "planned":
                self.send(child, context)

    def _of_call(self, call: Call, start: float, end: float) -> _Span:
        operation, name_attribute = _OPERATIONS.get(call.kind, (None, "agentlab.name"))
        attributes = {
            "gen_ai.operation.name": operation,
            name_attribute: call.name,
            **(_asked_by_agent(call) if call.kind == "agent" else {}),
            "agentlab.call": call.id,
            "agentlab.kind": call.kind,
            "agentlab.status": call.status,
            "agentlab.tags": reply_tags(call) or None,
            "agentlab.injected": call.marks.injected,
            "agentlab.simulated": is_simulated(call) or None,
            "agentlab.chosen": call.marks.chosen,
            "agentlab.quorum.needed": call.tally and call.tally.needed,
            "agentlab.quorum.achieved": call.tally and call.tally.achieved,
            **(call_content(call) if self._content else {}),
        }
        error = (call.error or call.status) if call.status in FAILURES else None
        return _Span(f"{operation} {call.name}" if operation else call.name, start, end, attributes, error)

    def _of_request(
        self, call: Call, exchange: Exchange | None, attempt: Attempt | None, start: float
    ) -> _Span:
        """Tokens stand on live requests only, so that a dashboard's sum is `result.usage`."""
        operation = "embeddings" if exchange and exchange.embeds else "chat"
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": operation,
            **_asked(call, exchange),
            "agentlab.tags": reply_tags(call) or None,
        }
        name, end, error = f"{operation} {attributes['gen_ai.request.model'] or ''}".strip(), start, None
        if attempt:
            start += attempt.start - call.start
            end, error = start + attempt.seconds, attempt.error
            attributes["gen_ai.usage.input_tokens"] = attempt.tokens_in
            attributes["gen_ai.usage.output_tokens"] = attempt.tokens_out if operation == "chat" else None
            attributes["agentlab.cost"] = attempt.cost
            attributes["http.response.status_code"] = attempt.http_status
        if exchange and operation == "chat" and exchange.reply is not None and error is None:
            attributes["gen_ai.response.finish_reasons"] = [finish_reason(exchange)]
        if exchange and self._content:
            attributes |= exchange_content(exchange, answered=error is None)
        if error == UNFINISHED:  # cut off: a failure only if its call counts as one
            error = call.error if call.status in FAILURES else None
        return _Span(name, start, end, attributes, error, trace.SpanKind.CLIENT)

    def _emit(self, span: _Span, parent: Any) -> Any:
        """Gives the context for its children."""
        attributes = {name: _encodable(value) for name, value in span.attributes.items() if value is not None}
        made = self._tracer.start_span(
            _encodable(span.name), parent, span.kind, attributes, start_time=self._time(span.start)
        )
        if span.error:
            made.set_attribute("error.type", span.error.partition(":")[0])
            # An error's message often quotes a prompt or a reply.
            made.set_status(trace.StatusCode.ERROR, _encodable(span.error) if self._content else None)
        made.end(self._time(span.end))
        self._sent += 1
        if self._sent % _FLUSH_EVERY == 0 and hasattr(self._provider, "force_flush"):
            self._provider.force_flush()
        return trace.set_span_in_context(made)

    def _time(self, seconds: float) -> int:
        return self._origin + round(seconds * 1e9)


def _asked(call: Call, exchange: Exchange | None) -> dict[str, str | None]:
    """The conventions require a provider."""
    provider, model = exchange and exchange.provider, (exchange and exchange.model) or call.model
    if exchange and not exchange.model:  # saved in version 1 or 2, where only a well-known prefix tells
        provider = next((each for each in _WELL_KNOWN if (model or "").startswith(f"{each}/")), None)
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if provider else "unknown",
        "gen_ai.request.model": model and model.removeprefix(f"{provider}/"),
    }


def _asked_by_agent(call: Call) -> dict[str, str | None]:
    """Its last request is the one that it answered with."""
    return _asked(call, call.exchanges[-1] if call.exchanges else None)


def _requests(call: Call) -> Iterator[tuple[Exchange | None, Attempt | None]]:
    """Each try with its prompt. A replayed prompt has no try, and `report_usage` has no prompt."""
    attempts = iter(call.attempts)
    for exchange in call.exchanges:
        if exchange.cached:
            yield exchange, None
            continue
        for attempt in attempts:
            yield exchange, attempt
            if attempt.error is None:
                break
    yield from ((None, attempt) for attempt in attempts)


def _encodable(value: Any) -> Any:
    """Half a character, which UTF-8 refuses, would cost the exporter a whole batch."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
