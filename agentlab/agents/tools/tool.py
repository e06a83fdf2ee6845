"""Tool: a function that a model may call."""

import contextlib
import inspect
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from agentlab.agents.tools.approval import Approver, check_approver, require_approval
from agentlab.agents.tools.langchain import (
    is_langchain_tool,
    langchain_call,
    langchain_code,
    langchain_schema,
)
from agentlab.agents.tools.parameters import (
    CheckedParameters,
    Parameters,
    SignatureParameters,
    without_partials,
)
from agentlab.core.adjusting import adjustable
from agentlab.core.checks import check_flag
from agentlab.core.fingerprint import Fingerprint
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function, function_name, is_async
from agentlab.core.interface import StepInterface
from agentlab.core.result import unwrap
from agentlab.core.step import Step, is_step
from agentlab.record.text import NoTextError, text_for_model
from agentlab.record.writer import write

_MOST_YIELDED = 100_000


@adjustable
class Tool(Step):
    """A function with options, for an agent's `tools`. A plain function there needs no wrapping.

    function: sync or async, or a LangChain tool. What it yields is collected into a list.
    name: what the model and the transcript call it. By default the function's name.
    description: what the model is told about it. By default the docstring.
    parameters: a JSON schema, in place of the type hints. The function gets the arguments as keywords.
    approve: a `Human`, or a function of `(name, arguments)` that gives True or False. It is asked before
        every call. On a refusal the function does not run, and the model is told so.
    read_only: says that it changes nothing, so that a rerun may run it again. Any other tool is an action,
        which no rerun repeats unless you name it.

    >>> Agent("clerk", tools=[Tool(refund, approve=Human("manager"))])
    """

    kind = "tool"

    def __init__(
        self,
        function: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        approve: Approver | None = None,
        read_only: bool = False,
    ) -> None:
        check_approver(approve)
        check_flag("read_only", read_only)
        self.read_only = read_only
        if is_langchain_tool(function):
            own_name, self.description = function.name, function.description
            self._function: Callable[..., Any] = langchain_call(function)
            self._own_code = langchain_code(function)
        elif callable(function) and not is_step(function):
            own_name = function_name(function)
            self.description = inspect.getdoc(without_partials(function)[0])
            self._function = self._own_code = function
        else:
            raise TypeError(
                f"Tool takes a function or a LangChain tool, not {function!r}. "
                "An agent, another step or an MCPServer goes into tools=[...] as it is."
            )
        super().__init__(name=own_name if name is None else name, description=description)
        self._identity = function if self.name == own_name else object()
        self._approve = approve
        self._given = {"function": function, "parameters": parameters}
        if parameters is not None:
            self._parameters = self._parameters_from(parameters)
        elif is_langchain_tool(function):
            self._parameters = Parameters(langchain_schema(function))
        else:
            self._parameters = SignatureParameters(function, self.name)

    def _arguments_(self) -> dict[str, Any]:
        return {**self._given, "approve": self._approve}

    def _parameters_from(self, schema: Mapping[str, Any]) -> Parameters:
        return CheckedParameters(schema, self.name)

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments, as the model is told it."""
        return self._parameters.schema

    def graph_identity(self) -> object:
        return self._identity

    def _code_(self) -> Any:
        return self._own_code

    def _settings_(self) -> Any:
        return self.name, self.description, self._own_code

    async def execute(self, input: Any) -> Any:
        return await run_approved(self, await approved_call(self, input))

    async def _run(self, call: Callable[[], Any]) -> Any:
        if is_async(self._function):
            output = _collected(await call())
        else:  # collected on the function's own thread, to which a database cursor may be bound
            output = await call_function(lambda _: _collected(call()), None)
        if isinstance(output, AsyncIterator):
            stream, output = output, []
            async for value in stream:
                output.append(value)
                _check_length(output)
        return _readable(output)


def _bind(tool: Tool, input: Any) -> tuple[Callable[[], Any], dict[str, Any]]:
    """The call of its function, and the arguments. Raises if they do not fit."""
    if not isinstance(input, dict):
        raise ValueError("The arguments are not a valid JSON object.")
    return tool._parameters.bind(tool._function, input)


def arguments_received(step: StepInterface, arguments: Any) -> Any:
    """What the tool's function would get for them: converted, and with its defaults."""
    if isinstance(step, Tool):
        with contextlib.suppress(Exception):  # the call itself will report it
            return _bind(step, arguments)[1]
    return arguments


async def approved_call(tool: Tool, input: Any) -> Callable[[], Any]:
    """All that comes before its function runs."""
    call, arguments = _bind(tool, input)
    if tool._approve is not None:
        write(current_frame().call, approver=approver_of(tool))
        await require_approval(tool._approve, tool.name, arguments)
    return call


async def run_approved(tool: Tool, call: Callable[[], Any]) -> Any:
    return await current_frame().take_effect(tool, lambda: tool._run(call))


def would_run(step: StepInterface, input: Any) -> bool:
    """For a call of a tool: False if it fails before anybody is asked, as with arguments that do not fit."""
    try:
        return step.kind == "function" or (isinstance(step, Tool) and bool(_bind(step, input)))
    except Exception:
        return False


def approver_of(tool: Tool) -> str | None:
    """It differs once somebody else, or other code, decides."""
    if (approve := tool._approve) is None:
        return None
    return " ".join(
        Fingerprint(
            approve._code_() if isinstance(approve, Step) else approve, only_fixed=True
        ).parts.values()
    )


class ToolSet(Step):
    """Stands in `tools` for several tools, which are known only once the agent runs."""

    kind = "tool"

    async def _offered_(self) -> list[Tool]:
        raise NotImplementedError

    def _guidance_(self) -> str:
        """What the model is told about the set as a whole. It is known once the tools are."""
        return ""

    async def execute(self, input: Any) -> Any:
        raise TypeError(
            f"{self.name} is a set of tools and cannot run by itself. Put it in an agent's tools=[...]."
        )


def _collected(output: Any) -> Any:
    if not isinstance(output, Iterator):
        return output
    values = list(itertools.islice(output, _MOST_YIELDED + 1))
    _check_length(values)
    return values


def _readable(output: Any) -> Any:
    """A result without text is no failure: the work is done, and the model must not have it done again."""
    try:
        text = text_for_model(unwrap(output)[0])
    except NoTextError as error:
        return f"The tool ran, but its result cannot be shown. {error}"
    return text if isinstance(output, bytes | bytearray) else output


def _check_length(values: list[Any]) -> None:
    if len(values) > _MOST_YIELDED:
        raise ValueError(f"The tool yielded more than {_MOST_YIELDED:,} values, which is the limit.")
