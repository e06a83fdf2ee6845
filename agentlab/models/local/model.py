"""The local back end: it turns a request into jobs that a model of its size can do."""

import asyncio
import contextlib
import json
import threading
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.base import Message, Model, OnText, Reply, Request
from agentlab.models.embeddings import Embedder
from agentlab.models.local import chat_format, grammars, loading, options, prompt
from agentlab.models.local.engine import Engine, Job
from agentlab.models.local.prompt import Tool

DEFAULT = hub.CHAT
_SEEING = "local/HuggingFaceTB/SmolVLM-256M-Instruct"

_PROSE = {"temperature": 0.5, "min_p": 0.05, "repetition_penalty": 1.1, "max_tokens": 256}
# No penalty here: it would punish the quotes and names that JSON must repeat.
_JSON = {"temperature": 0.2, "min_p": 0.05, "max_tokens": 768}
_CHOICE = {**_JSON, "temperature": 0.0}
_THOUGHTS = {"temperature": 0.5, "min_p": 0.05, "max_tokens": 4096}
_LONGER = 1024  # max_tokens of a model that is not small
# Added to the logit of the end token. A small model then stops where it could, instead of rambling
# until it is cut off; in the middle of a sentence or of code that token stays out of reach.
_BREVITY, _TINY_BREVITY = 4.5, 6.5
# A tool is offered to a small model if it is this near to the question, and this close to the nearest.
_TOOL_FLOOR, _TOOL_MARGIN = 0.18, 0.03


class Local(Model):
    """`local/<Hugging Face id, folder or GGUF file>`. It holds only its name: the engine belongs to the process."""

    slots = 1

    def __init__(self, name: str = DEFAULT) -> None:
        self.name = hub.full_name(name)

    async def _engine(self) -> Engine:
        return loading.loaded(self.name) or await in_thread(loading.load, self.name)

    async def prepare(self) -> None:
        await self._engine()

    async def _ready_(self, request: Request) -> None:
        engine = await self._engine()
        if request.tools and engine.small:
            await Embedder().prepare()
        while engine.busy.locked():  # still ending a cancelled request
            await asyncio.sleep(0.01)

    def price(self, options: dict[str, Any]) -> tuple[float, float]:
        return 0.0, 0.0

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        given = options.checked(self.name, request.options)
        engine = await self._engine()
        if not engine.sees and any(map(prompt.images_of, request.messages)):
            raise ModelError(f"{self.name} cannot see images. Choose a model that can, such as {_SEEING}.")
        thinking = given.pop("thinking", False)
        if thinking and not engine.chat.thinks:
            raise ModelError(
                f"{self.name} has no thinking mode. Leave out thinking=, or choose {hub.CAPABLE}."
            )
        choice = None
        if request.tools and engine.chat.has_tools:
            tools = [tool["function"] for tool in request.tools]
            if engine.chat.choice_grammar:
                messages, variables = engine.chat.with_tools(request.messages, tools, thinking=False)
                choosing = Job(messages, _CHOICE, engine.chat.choice_grammar, variables)
                choice, tools = await _generate(engine, choosing, None), []
                if choice.text.startswith("["):
                    return choice
            job = _with_own_tools(engine, request.messages, tools, given, thinking)
        else:
            if tools := await _offered(engine, request):
                choice = await self._choose_tool(engine, request.messages, tools)
                if choice.tool_calls:
                    return choice
            job = _answer(engine, request, given, thinking)
        reply = await _generate(engine, job, on_text)
        if request.schema and _is_brief(engine, given, thinking):
            reply.truncated |= grammars.was_closed_early(reply.text, request.schema)
        if thinking:
            reply.text = chat_format.unwrapped(reply.text)
        if choice:
            reply.tokens_in = (reply.tokens_in or 0) + (choice.tokens_in or 0)
            reply.tokens_out = (reply.tokens_out or 0) + (choice.tokens_out or 0)
        return reply

    async def _choose_tool(self, engine: Engine, messages: list[Message], tools: list[Tool]) -> Reply:
        grammar = grammars.for_call(self.name, tools, bounded=engine.small)
        asked = engine.chat.conversation(prompt.for_call(messages, tools))
        job = Job(asked, _CHOICE, grammar)
        reply = await _generate(engine, job, None)
        if reply.truncated:
            raise ModelError(f"{self.name} never finished its tool call. Give the tool simpler arguments.")
        reply.truncated = engine.small and grammars.was_closed_early(reply.text, tools)
        call = prompt.read_call(reply.text, messages)
        reply.text, reply.tool_calls = "", [call] if call else []
        return reply


def _is_brief(engine: Engine, given: dict[str, Any], thinking: bool) -> bool:
    return engine.small and "max_tokens" not in given and not thinking


def _answer(engine: Engine, request: Request, given: dict[str, Any], thinking: bool) -> Job:
    brief = _is_brief(engine, given, thinking)
    schema = (engine.small and request.narrow_schema) or request.schema
    messages = prompt.for_answer(request.messages, brief=brief and not schema)
    messages = engine.chat.conversation(messages, thinking=thinking)
    grammar = grammars.for_schema(engine.name, schema, bounded=brief) if schema else None
    if thinking:
        if schema or engine.chat.think_tag:
            grammar = grammars.after_thinking(grammar, opening=engine.chat.think_tag)
        return Job(messages, {**_THOUGHTS, **given}, grammar, thinking=True)
    if schema:
        return Job(messages, _JSON | given, grammar)
    if brief and engine.end_token is not None:
        bias = {"logit_bias": {engine.end_token: _TINY_BREVITY if engine.tiny else _BREVITY}}
        return Job(messages, _PROSE | bias | given, grammars.for_prose(request.messages))
    return Job(messages, {**_PROSE, "max_tokens": _LONGER, **given})


def _with_own_tools(
    engine: Engine, messages: list[Message], tools: list[Tool], given: dict[str, Any], thinking: bool
) -> Job:
    """The model answers, or writes calls as it was trained to. The agent reads those from its text."""
    messages, variables = engine.chat.with_tools(messages, tools, thinking=thinking)
    settings = (_THOUGHTS if thinking else _JSON | {"max_tokens": _LONGER}) | given
    grammar = grammars.after_thinking(None, opening=engine.chat.think_tag) if thinking else None
    return Job(messages, settings, grammar, variables, thinking)


async def _offered(engine: Engine, request: Request) -> list[Tool]:
    """The calls among which the model must choose now; none if it should answer."""
    tools = [tool["function"] for tool in request.tools]
    if not (tools and engine.small):
        return tools and [*tools, prompt.NO_TOOL]
    # A small model fills in arguments well, but picks tools almost at random and never stops calling
    # them. So it gets one call for each question, to a tool that is near the question in meaning.
    questions = [message for message in request.messages if message["role"] == "user"]
    if not questions or prompt.calls_since_question(request.messages):
        return []
    described = [f"{tool['name'].replace('_', ' ')}: {tool.get('description', '')}" for tool in tools]
    asked = [{"content": json.dumps(described)}, {"content": prompt.text_of(questions[-1])}]
    scores = json.loads((await Embedder().complete(Request(asked), None)).text)
    least = max(_TOOL_FLOOR, max(scores) - _TOOL_MARGIN)
    return [tool for tool, score in zip(tools, scores, strict=True) if score >= least]


async def _generate(engine: Engine, job: Job, on_text: OnText | None) -> Reply:
    loop, stop = asyncio.get_running_loop(), threading.Event()

    def deliver(piece: str) -> None:
        if on_text and not stop.is_set():
            on_text(piece)

    def forward(piece: str) -> None:
        if on_text:
            with contextlib.suppress(RuntimeError):  # the loop was closed meanwhile
                loop.call_soon_threadsafe(deliver, piece)

    try:
        return await in_thread(engine.generate, job, forward, stop)
    finally:
        stop.set()
