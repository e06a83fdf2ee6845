"""The llama.cpp engine, through xllamacpp. It runs GGUF files."""

import contextlib
import json
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models import native
from agentlab.models.base import OnText, Reply
from agentlab.models.local import gguf_header, images
from agentlab.models.local.engine import Engine, Job, environment, threads

# The whole window's memory is taken at the start, so it starts small and doubles when a request needs more.
_FIRST_WINDOW = 2048
_BATCH = 128  # tokens of a prompt that are read between two chances to stop
_KEPT_SHARE = 0.4  # the memory for other agents' prompts, as a share of the parameters, at a byte each
_LONGEST_SOCKET_PATH = 100
# Unlike llama.cpp's defaults, these filter nothing unasked, and apply the temperature first, as servers do.
_SAMPLING = {
    "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
    "top_k": 0,
    "top_p": 1.0,
    "repeat_last_n": 256,
}


def library() -> Any:
    # By default a waiting thread spins for milliseconds, which on a busy machine starves the one it waits for.
    with environment(GOMP_SPINCOUNT="1000"):
        try:
            import xllamacpp
        except ImportError as error:
            if "libgomp" not in str(error):
                raise
            raise ModelError(
                f"llama.cpp needs the system library libgomp ({error}). "
                "Install it with `apt install libgomp1` or `dnf install libgomp`."
            ) from None
    return xllamacpp


@contextlib.contextmanager
def _private_address() -> Iterator[str]:
    """The library insists on listening, though we call it directly. So its socket is deleted once it is bound."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "s.sock")
        yield path if os.name == "posix" and len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH else "127.0.0.1"


class LlamaCpp(Engine):
    def __init__(self, name: str, model: Path, projector: Path | None) -> None:
        self._header = gguf_header.read(model)
        super().__init__(name, self._header.parameters)
        self.sees, self.end_token = projector is not None, self._header.end_token
        self._model, self._projector = model, projector
        self._window = min(_FIRST_WINDOW, self._header.window)
        with native.native_call():
            self._server = self._start()
        native.closers.append(self._close)

    def _close(self) -> None:
        self._server = None

    def _start(self) -> Any:
        settings = library().CommonParams()
        settings.model.path, settings.mmproj.path = str(self._model), str(self._projector or "")
        settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads()
        settings.n_ctx, settings.n_batch, settings.n_ubatch = self._window, _BATCH, _BATCH
        if self.sees:
            settings.n_batch = settings.n_ubatch = 512  # some models must read an image in one piece
        settings.cache_ram_mib = max(int(self._header.parameters * _KEPT_SHARE) >> 20, 64)
        settings.fit_params = settings.warmup = settings.prefill_assistant = settings.ui = False
        settings.verbosity, settings.n_threads_http = -1, 1
        settings.api_keys = [secrets.token_hex()]  # nobody knows it: for where the address has to be a port
        with _private_address() as address:
            settings.hostnames = [address]
            return library().Server(settings)

    def _write(self, job: Job, on_text: OnText, stop: threading.Event) -> Reply:
        body = _body(job)
        while True:
            stream = _Stream(on_text, stop, job.options["max_tokens"], self._window, self._header.window)
            try:
                self._server = self._server or self._start()
                self._server.handle_chat_completions(body, stream.take)
            except RuntimeError as error:
                raise self._refused(str(error)) from None
            if stream.prompt_tokens >= self._header.window:
                raise self._too_long(self._header.window)
            if stream.window == self._window:
                break
            self._server, self._window = None, stream.window
        if stream.error:
            raise self._refused(stream.error)
        if job.schema and stream.ended and not stream.reply.truncated and "stop" not in job.options:
            self._check_json(stream.reply.text)
        return stream.reply

    def _check_json(self, text: str) -> None:
        """llama.cpp drops a grammar that it cannot compile, and says nothing."""
        try:
            json.loads(text)
        except ValueError:
            raise self._bad_schema("the engine could not make a grammar of it") from None


def _body(job: Job) -> dict[str, Any]:
    options = dict(job.options)
    options["repeat_penalty"] = options.pop("repetition_penalty", 1.0)
    options["logit_bias"] = [[token, bias] for token, bias in options.get("logit_bias", {}).items()]
    if job.schema:
        options["chat_template_kwargs"] = {"enable_thinking": False}  # the grammar leaves no room for it
    if rule := f"start: %json {json.dumps(job.schema)}" if job.schema else job.grammar:
        options["grammar"] = f"%llguidance {{}}\n{rule}"
    # What was read in other pieces is rounded differently, which can change a word. So a prompt is read anew
    # if its reply is to repeat: always with a seed, and at temperature 0 unless it continues a conversation.
    continues = any(message["role"] == "assistant" for message in job.messages)
    options["cache_prompt"] = "seed" not in options and (continues or options["temperature"] > 0)
    streamed = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}
    return {"messages": images.readable(job.messages), **_SAMPLING, **options, **streamed}


class _Stream:
    """Gathers the chunks of one request. It ends the request at once if that needs a larger window."""

    def __init__(
        self, on_text: OnText, stop: threading.Event, longest: int, window: int, largest: int
    ) -> None:
        self._on_text, self._stop, self._longest, self._largest = on_text, stop, longest, largest
        self.reply, self.error, self.ended = Reply(cost=0.0), "", False
        self.prompt_tokens, self.window = 0, window

    def take(self, chunk: dict[str, Any]) -> bool:
        """True ends the request."""
        error = chunk.get("error", {})
        self.error = error.get("message", "")
        size = error.get("n_prompt_tokens") or chunk.get("prompt_progress", {}).get("total")
        if size and self._outgrows(size):
            return True
        for choice in chunk.get("choices", ()):
            self.reply.thinking += choice["delta"].get("reasoning_content") or ""
            if piece := choice["delta"].get("content"):
                self.reply.text += piece
                self._on_text(piece)
            if reason := choice["finish_reason"]:
                self.ended, self.reply.truncated = True, reason == "length"
        if usage := chunk.get("usage"):
            self.reply.tokens_in, self.reply.tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
        return bool(error) or self._stop.is_set() or native.exiting.is_set()

    def _outgrows(self, prompt_tokens: int) -> bool:
        self.prompt_tokens, before = prompt_tokens, self.window
        while self.window < min(prompt_tokens + self._longest + 1, self._largest):
            self.window = min(self.window * 2, self._largest)
        return self.window > before
