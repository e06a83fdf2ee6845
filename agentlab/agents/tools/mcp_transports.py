"""The two ways to reach an MCP server: a command on stdio, and a Streamable HTTP address."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentlab.agents.tools import mcp_guard

_LAST_WORDS = 1500  # bytes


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

    def forget(self) -> None:
        self._stderr.truncate(0)

    def evidence(self) -> str:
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
        self._status: int | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = response.status_code

        async with (
            httpx2.AsyncClient(
                headers=self._headers, timeout=None, event_hooks={"response": [note_status]}
            ) as http,
            streamable_http_client(
                self._url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def forget(self) -> None:
        self._status = None

    def evidence(self) -> str:
        if self._status is None or self._status < 400:
            return ""
        remedy = {401: "Check headers=.", 403: "Check headers=."}.get(self._status) or (
            "Check the address, which often ends in /mcp." if self._status < 500 else ""
        )
        return f"It answered with HTTP {self._status}. {remedy}".strip()
