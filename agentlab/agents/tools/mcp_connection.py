"""Keeping an MCP server connected across runs, and starting it again when it no longer answers.

All of it runs on a loop of its own. So it outlives every run, is not held to a simulation's clock,
and can be waited for from any thread, the loop of the runs included.
"""

import asyncio
import atexit
import contextlib
import functools
import importlib
import math
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError

from agentlab.agents.tools.mcp_transports import Address, Command

T = TypeVar("T")

_CHECK_SECONDS = 5.0
_MOST_PAGES = 1000


class ServerError(Exception):
    """The rest of a sentence that begins with the server's name."""


class ServerTimeoutError(ServerError):
    pass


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
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise ValueError(f"Its list of tools did not end within {_MOST_PAGES:,} pages.")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{str(error).rstrip('.') or type(error).__name__}."


class _Session:
    """One life of a server. The SDK's client must be entered and left by one task, which is `_serve`."""

    client: Client
    tools: list[types.Tool]

    def __init__(self, transport: Command | Address, seconds: float) -> None:
        self.failure: ServerError | None = ServerError("was closed while it was starting.")
        self.settled = asyncio.Event()  # it has started, or failed to
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._serve(transport, seconds))

    async def _serve(self, transport: Command | Address, seconds: float) -> None:
        try:
            with self._scope, anyio.fail_after(seconds) as start:
                async with Client(transport.open(), cache=None) as self.client:
                    self.tools = await _list_tools(self.client)
                    start.deadline = math.inf
                    if any(tool.output_schema for tool in self.tools):
                        # Or the SDK imports it within the first call's time. Beside Jupyter that takes seconds.
                        await asyncio.to_thread(importlib.import_module, "jsonschema")
                    self.failure = None
                    self.settled.set()
                    await anyio.sleep_forever()
        except TimeoutError:
            self.failure = ServerTimeoutError(
                f"gave no answer within {seconds:g} s of its start. Check that it is an MCP server, or raise "
                f"start_timeout. {transport.evidence()}"
            )
        except Exception as error:
            self.failure = ServerError(f"is not available: {_cause(error)} {transport.evidence()}")
        finally:
            self.settled.set()

    async def answers(self, seconds: float) -> bool:
        if self.failure or self._scope.cancel_called:
            return False
        with contextlib.suppress(Exception), anyio.fail_after(seconds):
            self.tools = await _list_tools(self.client)
            return True
        return False

    async def stop(self) -> None:
        self._scope.cancel()
        await asyncio.shield(self.task)


class Connection:
    """Its methods may be called from any thread. `interrupted` says whether a person caused a cancellation."""

    def __init__(self, transport: Command | Address, start_timeout: float, timeout: float | None) -> None:
        self._home = _loop_of(os.getpid())
        self._transport, self._start_timeout, self._timeout = transport, start_timeout, timeout
        self._session: _Session | None = None
        self._checking: asyncio.Task[_Session] | None = None
        self._users = self._calls = 0

    @property
    def inherited(self) -> bool:
        """Whether it belongs to the process from which this one was forked."""
        return self._home.pid != os.getpid()

    def tools(self, interrupted: Callable[[], bool]) -> "Future[list[types.Tool]]":
        async def listed() -> list[types.Tool]:
            async with self._use(interrupted) as session:
                return session.tools

        return self._home.submit(listed())

    def call(
        self, name: str, arguments: dict[str, Any], interrupted: Callable[[], bool]
    ) -> "Future[types.CallToolResult]":
        return self._home.submit(self._call(name, arguments, interrupted))

    def close(self) -> "Future[None]":
        return self._home.submit(self._close())

    async def _call(
        self, name: str, arguments: dict[str, Any], interrupted: Callable[[], bool]
    ) -> types.CallToolResult:
        """Never sent twice: the tool may have done its work before the connection broke."""
        async with self._use(interrupted) as session:
            self._calls += 1
            try:
                with anyio.fail_after(self._timeout):
                    return await session.client.call_tool(name, arguments)
            except TimeoutError:
                raise ServerTimeoutError(
                    f"gave no answer to {name} within {self._timeout:g} s. If it needs longer, raise timeout."
                ) from None
            except ConnectionClosedError:
                raise ServerError(
                    f"went away during {name}, which may or may not have taken effect. The next call connects "
                    f"again. {self._transport.evidence()}"
                ) from None
            except Exception as error:
                raise ServerError(f"failed at {name}: {_cause(error)}") from None
            finally:
                self._calls -= 1

    @contextlib.asynccontextmanager
    async def _use(self, interrupted: Callable[[], bool]) -> AsyncIterator[_Session]:
        self._users += 1
        try:
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._working_session())
            checking = self._checking
            await asyncio.wait([checking])  # shared, so one caller's cancellation leaves it running
            if checking.cancelled():
                raise ServerError("was closed.")
            if failure := checking.result().failure:
                raise type(failure)(*failure.args)
            yield checking.result()
        except asyncio.CancelledError:
            if self._users == 1 and interrupted():  # or it would go on with what the person meant to stop
                self.close()
            raise
        finally:
            self._users -= 1

    async def _working_session(self) -> _Session:
        """Checked before each use, since only then is it safe to start again without repeating a call."""
        session = self._session
        if session and self._calls and not session.task.done():  # a busy server may be slow to answer
            return session
        self._transport.forget()
        if session:
            if await session.answers(min(_CHECK_SECONDS, self._start_timeout)):
                return session
            await session.stop()
            self._transport.forget()
        session = self._session = _Session(self._transport, self._start_timeout)
        self._home.sessions.add(session)
        session.task.add_done_callback(lambda _: self._home.sessions.discard(session))
        await session.settled.wait()
        return session

    async def _close(self) -> None:
        if self._checking:
            self._checking.cancel()
            self._checking = None
        if self._session:
            await self._session.stop()
