"""Keeping an MCP server connected across runs, and starting it again when it has died.

All of it runs on a loop of its own. So it outlives every run, is not held to a simulation's clock,
and can be waited for from any thread, the loop of the runs included.
"""

import asyncio
import atexit
import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextvars import Context
from typing import Any, NamedTuple, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentlab.agents.tools.mcp_results import result_was_dropped
from agentlab.agents.tools.mcp_transports import Address, Command, never_connected, watch_statuses

T = TypeVar("T")

_LISTING_SECONDS = 5.0  # then the last list of tools has to do
_MOST_PAGES = 1000


class ServerError(Exception):
    """The rest of a sentence that begins with the server's name."""


class ServerTimeoutError(ServerError):
    pass


class NoAnswerError(ServerError):
    """A call was sent, and nothing says that it was not carried out."""


class Offer(NamedTuple):
    tools: list[types.Tool]
    instructions: str
    may_change: bool  # the server says that its list of tools can


class _Loop:
    def __init__(self, pid: int) -> None:
        self.pid, self.loop = pid, asyncio.new_event_loop()
        self.sessions: set[_Session] = set()
        threading.Thread(target=self.loop.run_forever, name="agentlab-mcp", daemon=True).start()
        atexit.register(self._close_all)

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        return Context().run(asyncio.run_coroutine_threadsafe, work, self.loop)

    def _close_all(self) -> None:
        async def close() -> None:
            await asyncio.gather(*(session.stop() for session in self.sessions))

        if self.pid == os.getpid():
            self.submit(close()).result()


_loop_of = functools.cache(_Loop)  # by process, since a fork has no threads


async def _list_tools(client: Client) -> list[types.Tool]:
    """An empty cursor is valid. A server that means "no more" by it repeats itself, or refuses it."""
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    for _ in range(_MOST_PAGES):
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if cursors[-1] == "" and error.code == types.INVALID_PARAMS:
                return list(tools.values())
            raise
        tools |= {tool.name: tool for tool in page.tools}
        if page.next_cursor in cursors:
            return list(tools.values())
        cursors.append(page.next_cursor)
    raise ValueError(f"Its list of tools did not end within {_MOST_PAGES:,} pages.")


def _was_refused(error: Exception, statuses: list[int]) -> bool:
    """Whether a failed call is known not to have reached its tool."""
    if statuses and statuses[-1] >= 400:
        return statuses[-1] < 500 and statuses[-1] not in (408, 499)  # those two are a gateway's timeouts
    if isinstance(error, MCPError) and error.code in (types.METHOD_NOT_FOUND, types.INVALID_PARAMS):
        return not result_was_dropped(error.message)
    return not statuses and never_connected(error)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{str(error).rstrip('.') or type(error).__name__}."


class _Session:
    """One life of a server. The SDK's client must be entered and left by one task, which is `_serve`."""

    client: Client
    offer: Offer

    def __init__(self, transport: Command | Address, seconds: float) -> None:
        self.failure: ServerError | None = ServerError("was closed while it was starting.")
        self.settled = asyncio.Event()  # it has started, or failed to
        self.unanswered: list[str] = []  # the calls that it may be working on, also those given up
        self._transport, self._seconds = transport, seconds
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._serve())

    @property
    def is_open(self) -> bool:
        return not (self.failure or self._scope.cancel_called)

    async def _serve(self) -> None:
        transport, statuses = self._transport, watch_statuses()
        try:
            with self._scope, anyio.fail_after(self._seconds) as start:
                # A result that misses the tool's own schema is still what the tool did and said.
                async with Client(transport.open(), cache=None, validate_tool_results=False) as self.client:
                    abilities = self.client.server_capabilities.tools
                    may_change = bool(abilities and abilities.list_changed)
                    self.offer = Offer(
                        await _list_tools(self.client), self.client.instructions or "", may_change
                    )
                    start.deadline = math.inf
                    self.failure = None
                    self.settled.set()
                    await anyio.sleep_forever()
        except TimeoutError:
            self.failure = ServerTimeoutError(
                f"gave no answer within {self._seconds:g} s of its start. Check that it is an MCP server, or "
                f"raise start_timeout. {transport.evidence(statuses)}"
            )
        except Exception as error:
            self.failure = ServerError(f"is not available: {_cause(error)} {transport.evidence(statuses)}")
        finally:
            self.settled.set()

    async def goes_on(self) -> bool:
        """Lists the tools anew. False only where a new start can lose no work. Raises if it cannot be used now."""
        if not self.is_open:
            return False
        statuses = watch_statuses()
        try:
            with anyio.fail_after(self._seconds):
                self.offer = self.offer._replace(tools=await _list_tools(self.client))
        except TimeoutError:
            if self.unanswered:
                raise ServerTimeoutError(
                    f"has been silent for {self._seconds:g} s and may still be working on "
                    f"{self.unanswered[0]}, so no further call was sent. If it hangs, end it with close()."
                ) from None
            return False
        except Exception as error:
            if never_connected(error):
                raise ServerError(f"is not available: {_cause(error)}") from None
            return not self._transport.lost_session(error, statuses)
        return True

    async def stop(self) -> None:
        self._scope.cancel()
        await asyncio.shield(self.task)


class Connection:
    """Its methods may be called from any thread. `interrupted` says whether a person caused a cancellation."""

    def __init__(self, transport: Command | Address, start_timeout: float, timeout: float | None) -> None:
        self._home = _loop_of(os.getpid())
        self._transport, self._start_timeout, self._timeout = transport, start_timeout, timeout
        self._session: _Session | None = None
        self._checking: asyncio.Task[_Session | ServerError] | None = None
        self._users = self._calls = 0
        self._called_since_check = False

    @property
    def inherited(self) -> bool:
        """Whether it belongs to the process from which this one was forked."""
        return self._home.pid != os.getpid()

    def offer(self, interrupted: Callable[[], bool]) -> "Future[Offer]":
        return self._home.submit(self._offer(interrupted))

    def call(
        self, name: str, arguments: dict[str, Any], interrupted: Callable[[], bool]
    ) -> "Future[types.CallToolResult]":
        return self._home.submit(self._call(name, arguments, interrupted))

    def close(self) -> "Future[None]":
        return self._home.submit(self._close())

    async def _offer(self, interrupted: Callable[[], bool]) -> Offer:
        with self._in_use(interrupted):
            session = self._session
            if not (session and session.is_open):
                return (await self._checked()).offer
            if self._calls and not session.offer.may_change:  # a busy server may be slow to answer
                return session.offer
            with anyio.move_on_after(_LISTING_SECONDS) as waiting:
                if self._called_since_check and self._checking:  # the call may have changed the tools
                    await asyncio.wait([self._checking])
                session = await self._checked()
            if waiting.cancelled_caught and not session.is_open:
                session = await self._checked()
            return session.offer

    async def _call(
        self, name: str, arguments: dict[str, Any], interrupted: Callable[[], bool]
    ) -> types.CallToolResult:
        with self._in_use(interrupted):
            session = self._session
            if not (session and session.is_open and self._calls):  # a busy server may be slow to answer
                session = await self._checked()
            self._calls += 1
            try:
                return await self._send(session, name, arguments)
            finally:
                self._calls -= 1
                self._called_since_check = True

    async def _send(self, session: _Session, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Never sent twice: the tool may have done its work before the connection broke."""
        statuses = watch_statuses()
        session.unanswered.append(name)
        try:
            with anyio.fail_after(self._timeout):
                result = await session.client.call_tool(name, arguments)
        except TimeoutError:
            raise NoAnswerError(
                f"gave no answer to {name} within {self._timeout:g} s. The call may have taken effect. "
                "If it needs longer, raise timeout."
            ) from None
        except Exception as error:
            evidence = self._transport.evidence(statuses)
            if _was_refused(error, statuses):
                session.unanswered.remove(name)
                raise ServerError(f"refused {name}: {_cause(error)} {evidence}") from None
            what = (
                f"went away during {name}."
                if isinstance(error, ConnectionClosedError)
                else f"failed at {name}: {_cause(error)}"
            )
            raise NoAnswerError(f"{what} The call may have taken effect. {evidence}") from None
        session.unanswered.remove(name)
        return result

    @contextlib.contextmanager
    def _in_use(self, interrupted: Callable[[], bool]) -> Iterator[None]:
        self._users += 1
        try:
            yield
        except asyncio.CancelledError:
            if self._users == 1 and interrupted():  # or it would go on with what the person meant to stop
                self.close()
            raise
        finally:
            self._users -= 1

    async def _checked(self) -> _Session:
        if self._checking is None or self._checking.done():
            self._called_since_check = False
            self._checking = asyncio.create_task(self._working_session())
        checking = self._checking
        await asyncio.wait([checking])  # shared, so one caller's cancellation leaves it running
        if checking.cancelled():
            raise ServerError("was closed.")
        if isinstance(found := checking.result(), ServerError):
            raise type(found)(*found.args)
        return found

    async def _working_session(self) -> _Session | ServerError:
        """Checked before each use, since only then is it safe to start again without repeating a call."""
        if session := self._session:
            try:
                if await session.goes_on():
                    if not self._calls:
                        self._transport.forget()
                    return session
            except ServerError as error:
                return error
            await session.stop()
        self._transport.forget()
        session = self._session = _Session(self._transport, self._start_timeout)
        self._home.sessions.add(session)
        session.task.add_done_callback(lambda _: self._home.sessions.discard(session))
        await session.settled.wait()
        return session.failure or session

    async def _close(self) -> None:
        if self._checking:
            self._checking.cancel()
            self._checking = None
        if self._session:
            await self._session.stop()
