"""Python functions and steps, offered to a model as tools."""

import functools
import inspect
import json
import re
import typing
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from agentlab.core.functions import call_function, function_name, is_async
from agentlab.core.member import run_members
from agentlab.core.step import Step, as_step, is_step
from agentlab.models.base import Message, ToolCall
from agentlab.record.text import clip, describe


def wire_names(names: Iterable[str]) -> list[str]:
    """Distinct names in the narrow alphabet that providers accept."""
    safe: list[str] = []
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        base = candidate = re.sub(r"[^A-Za-z0-9_-]+", "_", letters)[:58] or "tool"
        number = 1
        while candidate in safe:
            number += 1
            candidate = f"{base}_{number}"
        safe.append(candidate)
    return safe


def declaration(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def validation_problems(error: Any) -> str:
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()
    )


def _arguments(given: dict[str, Any] | str) -> Any:
    if not isinstance(given, str):
        return given
    try:
        return json.loads(given or "{}")
    except (ValueError, RecursionError):
        return given


class FunctionTool(Step):
    kind = "tool"

    def __init__(self, function: Callable[..., Any]) -> None:
        import pydantic

        inner: Any = function
        bound = set[str]()
        while isinstance(inner, functools.partial):
            inner, bound = inner.func, bound | inner.keywords.keys()
        super().__init__(name=function_name(function), description=inspect.getdoc(inner))
        self.function = function
        self.parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in bound
        ]
        try:
            annotated = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
            hints = typing.get_type_hints(annotated, include_extras=True)
            # Aliased, because pydantic keeps names such as "json" and "schema" for itself.
            fields: dict[str, Any] = {
                f"field_{position}": (
                    Annotated[hints.get(each.name, Any), pydantic.Field(alias=each.name)],
                    ... if each.default is each.empty else each.default,
                )
                for position, each in enumerate(self.parameters)
            }
            self._model = pydantic.create_model(
                self.name, __config__=pydantic.ConfigDict(extra="forbid"), **fields
            )
            self.schema: dict[str, Any] = self._model.model_json_schema()
        except (NameError, pydantic.PydanticUserError) as error:
            raise TypeError(
                f"The tool {self.name} has a parameter type that a model cannot fill in ({clip(str(error), 120)}). "
                "Use JSON types or pydantic models, and bind the rest with functools.partial."
            ) from None

    def graph_identity(self) -> object:
        return self.function

    async def execute(self, input: Any) -> Any:
        import pydantic

        if not isinstance(input, dict):
            raise ValueError("The arguments are not a valid JSON object.")
        try:
            values = [value for _, value in self._model.model_validate(input)]
        except pydantic.ValidationError as error:
            raise ValueError(f"Invalid arguments. {validation_problems(error)}") from None
        given = list(zip(self.parameters, values, strict=True))
        call = functools.partial(
            self.function,
            *[value for each, value in given if each.kind is each.POSITIONAL_ONLY],
            **{each.name: value for each, value in given if each.kind is not each.POSITIONAL_ONLY},
        )
        return await (call() if is_async(self.function) else call_function(lambda _: call(), None))


class _Refused(Step):
    """The failed row for a call that could not be made."""

    kind = "tool"

    def __init__(self, name: str, reason: str, actor: object) -> None:
        super().__init__(name=clip(name, 80) or "(unnamed tool)")
        self.reason, self.actor = reason, actor

    def graph_identity(self) -> object:
        return self.actor

    async def execute(self, input: Any) -> Any:
        raise ValueError(self.reason)


_STEP_PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def as_tool(thing: Any) -> Step:
    if isinstance(thing, Step):
        return thing.tool_form()
    return FunctionTool(thing) if callable(thing) and not is_step(thing) else as_step(thing)


class Toolbox:
    """An agent's tools and handoffs under the names by which the model calls them."""

    def __init__(self, tools: Sequence[Step], handoffs: Sequence[Step]) -> None:
        names = wire_names(
            [*(tool.name for tool in tools), *(f"transfer_to_{each.name}" for each in handoffs)]
        )
        self.tools = dict(zip(names, tools, strict=False))
        self.handoffs = dict(zip(names[len(tools) :], handoffs, strict=True))
        self.declarations = [
            declaration(
                name,
                tool.description_for_models(),
                tool.schema if isinstance(tool, FunctionTool) else _STEP_PARAMETERS,
            )
            for name, tool in self.tools.items()
        ] + [
            declaration(
                name,
                f"Pass the conversation to {target.name}. {target.description_for_models()}".strip(),
                {"type": "object", "properties": {}},
            )
            for name, target in self.handoffs.items()
        ]

    def _job(self, call: ToolCall) -> tuple[Step, Any]:
        tool, arguments = self.tools.get(call.name), _arguments(call.arguments)
        if tool is None:
            known = ", ".join([*self.tools, *self.handoffs]) or "none"
            return _Refused(
                call.name, f"There is no tool {call.name!r}. The tools are: {known}.", Toolbox
            ), arguments
        if isinstance(tool, FunctionTool):
            return tool, arguments
        if isinstance(arguments, dict) and len(arguments) == 1:
            return tool, next(iter(arguments.values()))
        return _Refused(
            tool.name, 'Invalid arguments. Give {"input": "..."}.', tool.graph_identity()
        ), arguments

    async def answer(self, calls: Sequence[ToolCall]) -> list[str]:
        """Run the calls at once. Each gets one result, which for a failure is its cause."""
        results = await run_members([self._job(call) for call in calls])
        return [(str(each) or "Done.") if each.ok else f"Error: {describe(each.error)}" for each in results]


def tool_messages(
    text: str, calls: Sequence[ToolCall], results: Sequence[str], earlier: list[Message]
) -> list[Message]:
    """The assistant's turn and one result for each call, with ids that are present and distinct."""
    used = {message.get("tool_call_id") for message in earlier}
    asked: list[Message] = []
    answers: list[Message] = []
    for call, result in zip(calls, results, strict=True):
        id = call.id if call.id and call.id not in used else f"call_{len(earlier)}_{len(asked)}"
        used.add(id)
        # Providers refuse a history that holds broken JSON or an unsafe name, even the model's own.
        arguments = _arguments(call.arguments)
        function = {
            "name": wire_names([call.name])[0]
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name)
            else call.name,
            "arguments": json.dumps(arguments if isinstance(arguments, dict) else {}, default=str),
        }
        asked.append({"id": id, "type": "function", "function": function})
        answers.append({"role": "tool", "tool_call_id": id, "content": result})
    return [{"role": "assistant", "content": text or None, "tool_calls": asked}, *answers]
