"""The two ways to reach an MCP server: a command on stdio, and a Streamable HTTP address."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentlab.agents.tools import mcp_guard

_LAST_WORDS = 1500  # bytes
# The SDK's errors leave out the HTTP status, but it sends each request in the context of its caller.
_statuses: ContextVar[list[int]] = ContextVar("statuses")


def watch_statuses() -> list[int]:
    """A list that gets the HTTP status of each request that the running task makes from now on."""
    statuses: list[int] = []
    _statuses.set(statuses)
    return statuses


def never_connected(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError)


class Command:
    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self._command, self._env = command, env
        # In a kernel, sys.stderr is no file that a process could write to.
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        command, env = self._command, self._env
        if shutil.which(command[0], path=env.get("PATH")) is None:
            raise FileNotFoundError(
                f"There is no command {command[0]!r}. Install it or give its full path, with each argument "
                'as an item of its own. For a Python package, write [sys.executable, "-m", "its_module"].'
            )
        if sys.platform != "win32":  # there the SDK ties the server to this process with a job object
            env = env | {mcp_guard.COMMAND: json.dumps(command)}
            command = [sys.executable, "-I", "-S", mcp_guard.__file__, str(os.getpid())]
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=env)
        async with stdio_client(parameters, errlog=self._stderr) as streams:  # type: ignore[arg-type]
            yield streams

    def lost_session(self, error: Exception, statuses: list[int]) -> bool:
        """Whether the process has ended. One that answers with an error or with nonsense has not."""
        return isinstance(error, ConnectionClosedError) or not isinstance(error, MCPError | ValueError)

    def forget(self) -> None:
        self._stderr.truncate(0)

    def evidence(self, statuses: list[int]) -> str:
        """What may explain a failure, from since `forget`."""
        file = self._stderr
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_WORDS))
        # A first line that was cut could hold half a key, which would no longer be recognised.
        lines = file.read().decode(errors="replace").splitlines()[bool(start) :]
        return "Its last words on stderr:\n" + "\n".join(lines) if lines else ""

    def __del__(self) -> None:
        self._stderr.close()


class Address:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url, self._headers = url, headers

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                _statuses.get([]).append(response.status_code)

        async with (
            httpx2.AsyncClient(
                headers=self._headers, timeout=None, event_hooks={"response": [note_status]}
            ) as http,
            streamable_http_client(
                self._url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def lost_session(self, error: Exception, statuses: list[int]) -> bool:
        """The protocol says 404 for a session that the server no longer has. Many servers say 400."""
        return bool(statuses) and statuses[-1] in (400, 404)

    def forget(self) -> None:
        """Nothing is kept: each request has its own statuses."""

    def evidence(self, statuses: list[int]) -> str:
        if not statuses or (status := statuses[-1]) < 400:
            return ""
        remedies = {401: "Check headers=.", 403: "Check headers=.", 429: "Try again later."}
        remedy = remedies.get(status, "Check the address, which often ends in /mcp." if status < 408 else "")
        return f"It answered with HTTP {status}. {remedy}".strip()
