"""Tool: a function that a model may call."""

import inspect
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from agentlab.agents.tools.approval import Approver, check_approver, require_approval
from agentlab.agents.tools.langchain import is_langchain_tool, langchain_call, langchain_schema
from agentlab.agents.tools.parameters import (
    CheckedParameters,
    Parameters,
    SignatureParameters,
    without_partials,
)
from agentlab.core.functions import call_function, function_name, is_async
from agentlab.core.step import Step, is_step

_MOST_YIELDED = 100_000


class Tool(Step):
    """A function with options, for an agent's `tools`. A plain function there needs no wrapping.

    function: sync or async, or a LangChain tool. What it yields is collected into a list.
    name: what the model and the transcript call it. By default the function's name.
    description: what the model is told about it. By default the docstring.
    parameters: a JSON schema, in place of the type hints. The function gets the arguments as keywords.
    approve: a `Human`, or a function of `(name, arguments)` that gives True or False. It is asked before
        every call. On a refusal the function does not run, and the model is told so.

    >>> Agent("clerk", tools=[Tool(refund, approve=Human("you"))])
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
    ) -> None:
        check_approver(approve)
        self._identity, self._approve = function, approve
        if is_langchain_tool(function):
            self.name, self.description = function.name, function.description
            given: Any = Parameters(langchain_schema(function)) if parameters is None else parameters
            function = langchain_call(function)
        elif callable(function) and not is_step(function):
            self.name, self.description = (
                function_name(function),
                inspect.getdoc(without_partials(function)[0]),
            )
            given = parameters
        else:
            raise TypeError(
                f"Tool takes a function or a LangChain tool, not {function!r}. "
                "An agent or another step goes into tools=[...] as it is."
            )
        super().__init__(name=self.name if name is None else name, description=description)
        self._function: Callable[..., Any] = function
        if given is None:
            given = SignatureParameters(function, self.name)
        self._parameters = given if isinstance(given, Parameters) else CheckedParameters(given, self.name)

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments, as the model is told it."""
        return self._parameters.schema

    def graph_identity(self) -> object:
        own_name = getattr(self._identity, "name", None) or function_name(self._identity)
        return self._identity if self.name == own_name else self

    async def execute(self, input: Any) -> Any:
        if not isinstance(input, dict):
            raise ValueError("The arguments are not a valid JSON object.")
        call, arguments = self._parameters.bind(self._function, input)
        if self._approve is not None:
            await require_approval(self._approve, self.name, arguments)
        if is_async(self._function):
            output = _collected(await call())
        else:  # collected on the function's own thread, to which a database cursor may be bound
            output = await call_function(lambda _: _collected(call()), None)
        if isinstance(output, AsyncIterator):
            values = []
            async for value in output:
                values.append(value)
                _check_length(values)
            return values
        return output


class ToolSet(Step):
    """Stands in `tools` for several tools, which are known only once the agent runs."""

    kind = "tool"

    async def _offered(self) -> list[Tool]:
        raise NotImplementedError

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


def _check_length(values: list[Any]) -> None:
    if len(values) > _MOST_YIELDED:
        raise ValueError(f"The tool yielded more than {_MOST_YIELDED:,} values, which is the limit.")
