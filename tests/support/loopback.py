"""A real HTTP server on loopback that speaks the formats of OpenAI, Anthropic and Gemini, as strictly as they do."""

import asyncio
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from agentlab import Endpoint, last_result
from agentlab.models import concessions

SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
BACKENDS = ("endpoint", "openai", "anthropic")
KEY = "sk-loopback-0123456789"


@dataclass
class Answer:
    """What the server does with a request. A plain string stands for `Answer(text)`."""

    text: str | None = ""
    tools: list = field(default_factory=list)  # of (name, arguments)
    delay: float = 0.0
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # at the token limit
    fault: str | None = None  # "drop", "garbage", "broken stream" or "stalled"
    finish: str | None = None  # the finish reason, in place of the usual one
    usage: dict | None = None  # in place of 11 tokens in and 7 out, in the server's own format
    fields: dict = field(
        default_factory=dict
    )  # further keys of the message; for Anthropic, "blocks" before it
    call_fields: dict = field(default_factory=dict)  # further keys of each tool call
    error: dict | None = None  # the whole reply, under any status
    events: str | None = None  # the text of an event stream


def _text(content):
    if isinstance(content, list):
        return "".join(_text(part.get("text") or part.get("content")) for part in content)
    return content or ""


class Seen:
    """A request as it arrived."""

    def __init__(self, path, headers, body):
        self.at = time.monotonic()
        self.path, self.headers, self.body = path, headers, body
        self.anthropic, self.gemini = path.endswith("/messages"), "contents" in body
        self.stream = bool(body.get("stream")) or ":stream" in path
        turns = body.get("messages") or [{**turn, "content": turn["parts"]} for turn in body["contents"]]
        self.messages = [message for message in turns if message["role"] != "system"]
        system = [message["content"] for message in turns if message["role"] == "system"]
        self.system = _text(body.get("system") or next(iter(system), ""))
        self.last = _text(self.messages[-1]["content"])
        tools = [each for tool in body.get("tools", ()) for each in tool.get("function_declarations", [tool])]
        self.tools = [tool.get("function", tool)["name"] for tool in tools]

    def objection(self):
        roles = [message["role"] for message in self.messages]
        if roles[0] != "user" or roles[-1] == "assistant":
            return "the first and last turns must be the user's"
        if any(first == second != "tool" for first, second in pairwise(roles)):
            return "roles must alternate"
        calls = [call for message in self.messages for call in message.get("tool_calls") or ()]
        names = [*self.tools, *(message["name"] for message in self.messages if "name" in message)]
        if not all(map(SAFE_NAME.fullmatch, names + [call["function"]["name"] for call in calls])):
            return "unsafe name"
        if len(set(self.tools)) < len(self.tools):
            return "tool names must be unique"
        results = [message["tool_call_id"] for message in self.messages if message["role"] == "tool"]
        if sorted(results) != sorted({call["id"] for call in calls}):
            return "every tool call needs exactly one result"
        return None


def _arguments(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _in_pieces(name, value):
    """The deltas in which a field of the message streams."""
    if isinstance(value, str):
        return [{name: piece} for piece in re.findall(r"\s*\S+|\s+", value) or [""]]
    if name == "reasoning_details":
        return [{name: [piece]} for block in value for piece in _detail_in_pieces(block)]
    return [{name: value}]


def _detail_in_pieces(block):
    if "text" not in block:
        return [block]
    head = {name: value for name, value in block.items() if name not in ("text", "signature")}
    texts = [head | piece for piece in _in_pieces("text", block["text"])]
    return [*texts, head | {"signature": block["signature"]}]


def _openai(answer, stream, model):
    calls = [
        {
            "index": n,
            "id": f"id{n}",
            "type": "function",
            "function": {"name": name, "arguments": _arguments(given)},
            **answer.call_fields,
        }
        for n, (name, given) in enumerate(answer.tools)
    ]
    reason = answer.finish or ("length" if answer.cut else "tool_calls" if calls else "stop")
    head = {
        "id": "c",
        "created": 1,
        "model": model,
        "object": "chat.completion.chunk" if stream else "chat.completion",
    }
    usual = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    usage = usual if answer.usage is None else answer.usage
    if not stream:
        message = {"role": "assistant", "content": answer.text, **({"tool_calls": calls} if calls else {})}
        message |= answer.fields
        return {
            **head,
            "usage": usage,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        }
    deltas = [delta for name, value in answer.fields.items() for delta in _in_pieces(name, value)]
    deltas += _in_pieces("content", answer.text) if answer.text else []
    for call in calls:
        text = call["function"]["arguments"]
        deltas.append({"tool_calls": [{**call, "function": {**call["function"], "arguments": text[:3]}}]})
        deltas.append({"tool_calls": [{"index": call["index"], "function": {"arguments": text[3:]}}]})
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    ending = [{**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}]
    ending.append({**head, "choices": [], "usage": usage})
    events = [[f"data: {json.dumps(chunk)}\n\n" for chunk in part] for part in (chunks, ending)]
    return events[0], [*events[1], "data: [DONE]\n\n"]


def _gemini(answer, stream, model):
    parts = _in_pieces("text", answer.text) if answer.text else []
    parts += [
        {"functionCall": {"name": name, "args": given}, **answer.call_fields} for name, given in answer.tools
    ]
    usage = answer.usage or {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}

    def chunk(parts, last):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        reason = answer.finish or ("MAX_TOKENS" if answer.cut else "STOP")
        if last:
            return {"candidates": [candidate | {"finishReason": reason}], "usageMetadata": usage}
        return {"candidates": [candidate]}

    if not stream:
        return chunk(parts, True)
    chunks = [chunk([part], False) for part in parts[:-1]], [chunk(parts[-1:], True)]
    return [[f"data: {json.dumps(each)}\n\n" for each in part] for part in chunks]


def _anthropic(answer, stream, model):
    blocks = [
        *answer.fields.get("blocks", ()),
        *([{"type": "text", "text": answer.text}] if answer.text else []),
    ]
    blocks += [
        {"type": "tool_use", "id": f"id{n}", "name": name, "input": given}
        for n, (name, given) in enumerate(answer.tools)
    ]
    reason = answer.finish or ("max_tokens" if answer.cut else "tool_use" if answer.tools else "end_turn")
    usage = answer.usage or {"input_tokens": 11, "output_tokens": 7}
    head = {"id": "m", "type": "message", "role": "assistant", "model": model, "stop_sequence": None}
    if not stream:
        return {
            **head,
            "content": blocks,
            "stop_reason": reason,
            "usage": usage,
        }
    opening = {**head, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in re.findall(r"\s*\S+", block["text"])]
        elif block["type"] == "thinking":
            empty = {"type": "thinking", "thinking": ""}
            deltas = [
                {"type": "thinking_delta", **piece} for piece in _in_pieces("thinking", block["thinking"])
            ]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "redacted_thinking":
            empty, deltas = block, []
        else:
            empty = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    written = {"output_tokens": usage["output_tokens"]}
    ending = [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": written}]
    ending.append({"type": "message_stop"})
    return [
        [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in part]
        for part in (events, ending)
    ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            self._send(Answer(), "application/json", json.dumps(server.ollama_details))
            return
        seen = Seen(self.path, self.headers, body)
        with server.lock:
            server.requests.append(seen)
            server.active += 1
            server.peak = max(server.peak, server.active)
        try:
            objection = seen.objection()
            answer = Answer(objection, status=400) if objection else server.reply(seen)
            answer = Answer(answer) if isinstance(answer, str) else answer
            server.closing.wait(answer.delay)
        finally:
            with server.lock:
                server.active -= 1
        self._answer(seen, answer)

    def _answer(self, seen, answer):
        kind, model = "application/json", seen.body.get("model")
        speak = _anthropic if seen.anthropic else _gemini if seen.gemini else _openai
        if answer.fault == "drop":
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        if answer.fault == "garbage":
            body = "<html>Bad gateway"
        elif answer.events is not None:
            kind, body = "text/event-stream", answer.events
        elif answer.status != 200:
            body = json.dumps(
                {"type": "error", "error": answer.error or {"type": "error", "message": answer.text}}
            )
        elif answer.error:
            body = json.dumps({"error": answer.error})
            kind, body = ("text/event-stream", f"data: {body}\n\n") if seen.stream else (kind, body)
        elif seen.stream:
            start, ending = speak(answer, True, model)
            kind, body = "text/event-stream", "".join(start + ([] if answer.fault else ending))
        else:
            body = json.dumps(speak(answer, False, model))
        self._send(answer, kind, body)

    def _send(self, answer, kind, body):
        self.send_response(answer.status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(body.encode()) + (answer.fault == "stalled"),  # a byte that never comes
            **answer.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    """Set `reply` to a function from a `Seen` to an `Answer`, or call `play`."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.reply = lambda seen: f"echo {seen.last}"
        self.ollama_details = {}
        self.requests, self.active, self.peak = [], 0, 0
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients that cancel hang up in mid-reply."""

    def play(self, *answers):
        """These in order, repeating the last."""
        left = list(answers)
        self.reply = lambda seen: left.pop(0) if len(left) > 1 else left[0]

    def model(self, backend="endpoint"):
        """The keywords that point an Agent at this server. `backend` is one of BACKENDS, or a litellm name."""
        if "/" in backend:
            return {"model": backend, "api_base": f"{self.url}/v1", "api_key": KEY}
        if backend == "endpoint":
            return {"model": Endpoint(f"{self.url}/v1", "test-model", KEY)}
        if backend == "openai":
            return {"model": "openai/gpt-4o-mini", "api_base": f"{self.url}/v1", "api_key": KEY}
        return {"model": "anthropic/claude-haiku-4-5", "api_base": self.url, "api_key": KEY}

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
        concessions._refused.clear()  # the next server may get this port


def run(step, input="q", *, watched, **options):
    """The result, failed or not. The requests of a watched run are streamed."""
    if not watched:
        return step.run(input, raises=False, **options)

    async def watch():
        async for _ in step.stream(input, raises=False, **options):
            pass

    asyncio.run(watch())
    return last_result()
