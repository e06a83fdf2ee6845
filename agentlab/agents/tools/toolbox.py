"""An agent's tools and handoffs: what the model is told of them, and the answers to its calls."""

import contextlib
import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentlab.agents.tools.arguments import parsed_arguments
from agentlab.agents.tools.langchain import is_langchain_tool
from agentlab.agents.tools.names import wire_names
from agentlab.agents.tools.tool import Tool, ToolSet
from agentlab.agents.tools.written_calls import written_calls
from agentlab.core.errors import AgentLabError
from agentlab.core.frame import current_frame
from agentlab.core.member import run_members
from agentlab.core.result import Result
from agentlab.core.step import Step, as_step, is_step
from agentlab.models.base import Reply, ToolCall
from agentlab.record.files import with_files
from agentlab.record.text import clip

_STEP_PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def as_tools(things: Any) -> list[Step]:
    if isinstance(things, str) or is_langchain_tool(things) or not isinstance(things, Iterable):
        raise TypeError("tools must be a list, even of one: tools=[...].")
    return [as_tool(thing) for thing in things]


def as_tool(thing: Any) -> Step:
    if isinstance(thing, Step):
        return thing.tool_form()
    if is_langchain_tool(thing) or (callable(thing) and not is_step(thing)):
        return Tool(thing)
    return as_step(thing)


def _declaration(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


class _Impossible(Step):
    """The failed row for a call that could not be made."""

    kind = "tool"
    read_only = True

    def __init__(self, name: str, reason: str, actor: object) -> None:
        super().__init__(name=clip(name, 80) or "(unnamed tool)")
        self.reason, self.actor = reason, actor

    def graph_identity(self) -> object:
        return self.actor

    async def execute(self, input: Any) -> Any:
        raise ValueError(self.reason)


class Toolbox:
    """An agent's tools and handoffs under the names by which the model calls them."""

    def __init__(self, tools: Sequence[Step], handoffs: Sequence[Step], labels: Sequence[str] = ()) -> None:
        names = wire_names(
            [*(labels or (tool.name for tool in tools)), *(f"transfer_to_{each.name}" for each in handoffs)]
        )
        self.tools = dict(zip(names, tools, strict=False))
        self.handoffs = dict(zip(names[len(tools) :], handoffs, strict=True))
        self.declarations = [
            _declaration(
                name,
                tool.description_for_models(),
                tool.schema if isinstance(tool, Tool) else _STEP_PARAMETERS,
            )
            for name, tool in self.tools.items()
        ] + [
            _declaration(
                name,
                f"Pass the conversation to {target.name}. {target.description_for_models()}".strip(),
                {"type": "object", "properties": {}},
            )
            for name, target in self.handoffs.items()
        ]

    @classmethod
    async def open(cls, given: Sequence[Step], handoffs: Sequence[Step]) -> "Toolbox":
        """With each set replaced by its tools. One whose name is taken gets the set's name in front."""
        swapped: Any = current_frame().in_place_of  # `replace` cannot know a server's tools before
        owned = [
            (owner, tool)
            for owner in given
            for tool in (map(swapped, await _tools_of(owner)) if isinstance(owner, ToolSet) else [owner])
        ]
        uses = Counter(tool.name for _, tool in owned)
        labels = [
            tool.name if tool is owner or uses[tool.name] == 1 else f"{owner.name}_{tool.name}"
            for owner, tool in owned
        ]
        uses = Counter(labels)
        for (owner, tool), label in zip(owned, labels, strict=True):
            if tool is not owner and uses[label] > 1:
                raise ValueError(
                    f"Two servers named {owner.name!r} offer the tool {tool.name}, so the model could not tell "
                    "them apart. Give each its own name=, or leave one out with only=."
                )
        return cls([tool for _, tool in owned], handoffs, labels)

    async def renewed(self, given: Sequence[Step]) -> "Toolbox":
        """After a round of calls, since a server's tool may have enabled another."""
        if any(isinstance(each, ToolSet) for each in given):
            with contextlib.suppress(AgentLabError, TimeoutError):  # the model must still get its results
                return await self.open(given, list(self.handoffs.values()))
        return self

    def with_written_calls(self, reply: Reply) -> Reply:
        if reply.tool_calls or not self.declarations:
            return reply
        text, calls = written_calls(reply.text, [*self.tools, *self.handoffs])
        return replace(reply, text=text, tool_calls=calls) if calls else reply

    def _job(self, call: ToolCall) -> tuple[Step, Any]:
        # A name that starts with a digit is declared with "_" in front, which a model may leave out.
        tool = self.tools.get(call.name) or self.tools.get(f"_{call.name}")
        arguments = parsed_arguments(call.arguments)
        if tool is None:
            known = ", ".join([*self.tools, *self.handoffs]) or "none"
            reason = f"There is no tool {call.name!r}. The tools are: {known}."
            return _Impossible(call.name, reason, Toolbox), arguments
        if isinstance(tool, Tool):
            return tool, arguments
        if isinstance(arguments, dict) and len(arguments) == 1:
            return tool, next(iter(arguments.values()))
        reason = 'Invalid arguments. Give {"input": "..."}.'
        return _Impossible(tool.name, reason, tool.graph_identity()), arguments

    async def answer(self, calls: Sequence[ToolCall]) -> list[str]:
        """Run the calls at once. Each gets one result, which for a failure is its cause."""
        return [_as_told(result) for result in await run_members([self._job(call) for call in calls])]


async def _tools_of(tools: ToolSet) -> list[Tool]:
    """A copy with interceptors, as from `faulty`, shares the original's connection and hands them down."""
    if not isinstance(tools._copied_from_, ToolSet):
        return await tools._offered_()
    offered = list(map(copy.copy, await tools._copied_from_._offered_()))
    for tool in offered:
        tool._interceptors_ = tools._interceptors_
    return offered


def _as_told(result: Result) -> str:
    """In the record's words, so that the model reads the same in a rerun."""
    if not result.ok:
        return f"Error: {result.record.error or result.error}"
    return with_files(str(result) or "Done.", *result.record.files)
