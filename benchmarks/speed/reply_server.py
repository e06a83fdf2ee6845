"""A chat-completions server that costs next to nothing, so that the clients are what is measured.

It prints its address, answers after the milliseconds that follow "wait=" in a request,
and tells a GET how many requests it has had.
"""

import asyncio
import json
import re
from typing import cast

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_WAIT = re.compile(rb"wait=(\d+)")
_STREAM = re.compile(rb'"stream": ?true')  # a notebook's live view asks for that


def response(body: str, kind: str = "application/json") -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def completion(kind: str, part: str) -> str:
    return json.dumps(
        {
            "id": "chatcmpl-1",
            "object": kind,
            "created": 1,
            "model": "gpt-4o-mini",
            "choices": [
                {"index": 0, part: {"role": "assistant", "content": "pong"}, "finish_reason": "stop"}
            ],
            "usage": {"prompt_tokens": 11, "completion_tokens": 1, "total_tokens": 12},
        }
    )


_WHOLE = response(completion("chat.completion", "message"))
_STREAMED = response(
    f"data: {completion('chat.completion.chunk', 'delta')}\n\ndata: [DONE]\n\n", "text/event-stream"
)


class Connection(asyncio.Protocol):
    requests = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.received = cast(asyncio.Transport, transport), b""

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, whole, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not whole or (length and len(body) < int(length[1])):
            return
        self.received = b""
        if head.startswith(b"GET"):
            self.transport.write(response(str(Connection.requests)))
            return
        Connection.requests += 1
        reply = _STREAMED if _STREAM.search(body) else _WHOLE
        if wait := _WAIT.search(body):
            asyncio.get_running_loop().call_later(int(wait[1]) / 1000, self.send, reply)
        else:
            self.send(reply)

    def send(self, reply: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(reply)


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
