"""MCPServer: the tools of a Model Context Protocol server, through the official SDK."""

import difflib
import functools
import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

from agentlab.agents.tools.approval import Approver, check_approver
from agentlab.agents.tools.mcp_secrets import Secrets
from agentlab.agents.tools.parameters import Parameters
from agentlab.agents.tools.tool import Tool, ToolSet
from agentlab.core.checks import check_amount
from agentlab.core.errors import AgentLabError, RunCancelledError, UnknownOutcomeError
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.models.base import public_url
from agentlab.record.calls import Call
from agentlab.record.text import clip
from agentlab.record.writer import write

if TYPE_CHECKING:
    import pandas

    from agentlab.agents.tools.mcp_connection import Connection, Offer

T = TypeVar("T")

_LAUNCHER = re.compile(r"(python|py|node|npx|bunx?|deno|uvx?|pipx|docker|java|sh|bash|run)[\d.]*(\.exe)?")
_connecting = threading.Lock()


class ToolError(AgentLabError):
    """An MCP server answered that its tool failed."""


class _ServerTool(Tool):
    def __init__(self, server: str, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        self._server = server

    def describe_plan(self, call: Call) -> None:
        write(call, server=self._server)

    def _parameters_from(self, schema: Mapping[str, Any]) -> Parameters:
        return Parameters(schema)  # the server checks the arguments, by its own dialect of JSON schema


class MCPServer(ToolSet):
    """The tools of an MCP server, for an agent's `tools`. It needs the `mcp` extra.

    It connects on first use, serves many runs and cells, and starts again if it died. It ends with
    `close()`, a `with` block or the process.

    command_or_url: a list is a command that speaks on stdio; a string is a Streamable HTTP address.
    env: variables for the command, which inherits only a few of yours, such as PATH and HOME.
    headers: HTTP headers for the address, such as Authorization.
    only: the names of the tools to offer, also of those that the server enables later. By default all.
    approve: a `Human`, or a function of `(name, arguments)` that gives True or False. It is asked before
        every call. On a refusal the tool does not run, and the model is told so.
    read_only: the names of the tools that change nothing, or True for all. A rerun may run those again. The
        others are actions, whatever the server says of them.
    name: what errors and pictures call it. By default the name of its program, or its host.
    timeout: seconds for one call of a tool, or None for no limit. Then the call ends in an
        `UnknownOutcomeError`, and the server is left to finish.
    start_timeout: seconds for the server to start and list its tools, and later for a busy one to answer.

    >>> with MCPServer(["uvx", "mcp-server-time"]) as clock:
    ...     Agent("planner", tools=[clock]).run("What time is it in Lima?")
    """

    def __init__(
        self,
        command_or_url: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        only: str | Iterable[str] | None = None,
        approve: Approver | None = None,
        read_only: bool | str | Iterable[str] = False,
        name: str | None = None,
        timeout: float | None = 60,
        start_timeout: float = 30,
    ) -> None:
        try:
            import agentlab.agents.tools.mcp_connection  # noqa: F401
        except ImportError as error:
            raise ImportError(
                f'MCPServer needs the MCP SDK ({error}). In agentlab\'s folder: pip install ".[mcp]"'
            ) from None
        self._target = _checked_target(command_or_url)
        is_address = isinstance(self._target, str)
        if env if is_address else headers:
            raise ValueError("env= goes with a command, and headers= with an address.")
        check_approver(approve)
        check_amount("timeout", timeout)
        check_amount("start_timeout", start_timeout)
        self._settings = _as_texts(headers or env or {}, "headers" if is_address else "env")
        self._secrets = Secrets(self._target, self._settings)
        super().__init__(name=_default_name(self._target, self._secrets) if name is None else name)
        self._only = None if only is None else [only] if isinstance(only, str) else list(only)
        self.read_only = read_only is True
        self._reading = (
            []
            if isinstance(read_only, bool)
            else [read_only]
            if isinstance(read_only, str)
            else list(read_only)
        )
        self._approve, self._timeout, self._start_timeout = approve, timeout, start_timeout
        self._connection: Connection | None = None
        self._callers: dict[str, Callable[..., Any]] = {}  # kept, so that a tool is one node of the graph
        self._ever_offered: set[str] = set()
        self._instructions = ""

    @property
    def tools(self) -> "pandas.DataFrame":
        """One row for each tool on offer: its `name`, `description` and `parameters`, a JSON schema."""
        import pandas

        listing = self._connected().offer(interrupted=lambda: True)
        try:
            tools = self._chosen(self._outcome(listing))
        finally:
            listing.cancel()
        rows = self._secrets.hide([[tool.name, tool.description or "", tool.input_schema] for tool in tools])
        return pandas.DataFrame(rows, columns=["name", "description", "parameters"])

    def close(self) -> None:
        """End the connection, and the server's processes. Using it again starts it anew.

        >>> server.close()
        """
        if self._connection:
            self._connected().close().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process, such as an executor's worker, has a connection of its own."""
        return vars(self) | {"_connection": None, "_callers": {}}

    def _guidance_(self) -> str:
        return self._instructions

    def _connected(self) -> "Connection":
        from agentlab.agents.tools.mcp_connection import Connection
        from agentlab.agents.tools.mcp_transports import Address, Command

        with _connecting:
            if self._connection is None or self._connection.inherited:
                target, settings = self._target, self._settings
                self._secrets = Secrets(target, settings)  # anew, so that another process learns them too
                transport = (
                    Address(target, settings) if isinstance(target, str) else Command(target, settings)
                )
                self._connection = Connection(transport, self._start_timeout, self._timeout)
                weakref.finalize(self, self._connection.close).atexit = False  # a cell that is run again
            return self._connection

    def _settings_(self) -> Any:
        """What makes its tools other tools in a rerun."""
        return public_url(self._target) if isinstance(self._target, str) else self._secrets.hide(self._target)

    async def _offered_(self) -> list[Tool]:
        offer, hide = await self._wait(self._connected().offer), self._secrets.hide
        tools = self._chosen(offer)
        if instructions := hide(offer.instructions.strip()):
            # Not under the server's name, which may hold a port that is another in each session.
            names = clip(", ".join(tool.name for tool in tools), 200)
            self._instructions = f"The server of the tools {names} says:\n{instructions}"
        return [
            _ServerTool(
                self.name,
                self._callers.setdefault(each.name, self._caller(each.name)),
                name=each.name,
                description=hide(each.description or ""),
                parameters=hide(each.input_schema),
                approve=self._approve,
                read_only=self.read_only or each.name in self._reading,
            )
            for each in tools
        ]

    def _chosen(self, offer: "Offer") -> list[Any]:
        names = [tool.name for tool in offer.tools]
        chosen = [tool for tool in offer.tools if self._only is None or tool.name in self._only]
        self._ever_offered.update(names)  # a tool that the server has withdrawn is no slip in only=
        for argument, given in (("only", self._only or ()), ("read_only", self._reading)):
            if missing := [name for name in given if name not in self._ever_offered]:
                complaint = (
                    f"{argument}= names {', '.join(map(repr, missing))}, but the MCP server {self.name} offers: "
                    f"{', '.join(names) or 'nothing'}."
                )
                unnamed = [name for name in names if name not in given]
                is_slip = any(difflib.get_close_matches(name, unnamed, cutoff=0.8) for name in missing)
                if is_slip or not (offer.may_change and chosen):
                    raise ValueError(complaint)
                warnings.warn(f"{complaint} A tool that it adds later will count.", stacklevel=1)
                self._ever_offered.update(missing)
        return chosen

    def _caller(self, name: str) -> Callable[..., Any]:
        from agentlab.agents.tools.mcp_results import output_of, result_was_dropped

        async def call(**arguments: Any) -> Any:
            result = await self._wait(functools.partial(self._connected().call, name, arguments))
            output = await call_function(functools.partial(output_of, secrets=self._secrets), result)
            if not result.is_error:
                return output
            reason = self._secrets.hide_in_error(str(output))
            if result_was_dropped(reason):
                raise UnknownOutcomeError(f"{name} gave no result, but may have taken effect. {reason}")
            raise ToolError(reason or f"{name} failed, and gave no reason.")

        call.__name__ = name
        return call

    async def _wait(self, begin: "Callable[[Callable[[], bool]], Future[T]]") -> T:
        run = current_frame().run
        future = begin(lambda: isinstance(run.error, KeyboardInterrupt | RunCancelledError))
        try:
            # As a sync function would wait, so that a simulation's clock does not take it for a hang.
            outcome: T = await call_function(self._outcome, future)
            return outcome
        finally:
            future.cancel()

    def _outcome(self, future: "Future[T]") -> T:
        from agentlab.agents.tools.mcp_connection import NoAnswerError, ServerError, ServerTimeoutError

        try:
            return future.result()
        except ServerError as error:
            kinds = {NoAnswerError: UnknownOutcomeError, ServerTimeoutError: TimeoutError}
            message = f"The MCP server {self.name} {self._secrets.hide_in_error(str(error))}".strip()
            failure = kinds.get(type(error), AgentLabError)(message)
        raise failure  # outside the handler, so that it does not carry the text from before hiding


def _checked_target(given: Any) -> str | list[str]:
    if isinstance(given, str):
        if urlsplit(given).scheme in ("http", "https") and urlsplit(given).hostname:
            return given
    elif isinstance(given, Sequence) and given and all(isinstance(each, str | os.PathLike) for each in given):
        return [os.fspath(each) for each in given]
    raise ValueError(
        'MCPServer takes a command as a list of strings, such as ["uvx", "mcp-server-time"], '
        'or an address, such as "http://localhost:8000/mcp".'
    )


def _as_texts(settings: Mapping[str, Any], what: str) -> dict[str, str]:
    for name, value in settings.items():
        if not isinstance(value, str | int | os.PathLike):  # None, most often, from os.getenv
            raise TypeError(f"{what}[{name!r}] must be text, not {type(value).__name__}.")
    return {name: str(value).strip() if what == "headers" else str(value) for name, value in settings.items()}


def _default_name(target: str | list[str], secrets: Secrets) -> str:
    """Never the whole command or address, which may hold a key."""
    if isinstance(target, str):
        return urlsplit(target).netloc.rpartition("@")[2]
    target = [str(secrets.hide(each)) for each in target]
    words = [os.path.basename(each) for each in target if re.fullmatch(r"[^-][\w@./\\ :~-]*", each)]
    own = [word for word in words if re.fullmatch(r"[\w@.-]+", word) and not _LAUNCHER.fullmatch(word)]
    own = [word for word in own if secrets.hide_in_error(word) == word]
    return (own or [os.path.basename(target[0]) or "server"])[0].removesuffix(".py")
