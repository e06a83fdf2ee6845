"""The llama.cpp engine, through xllamacpp. It runs GGUF files."""

import contextlib
import functools
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models import native
from agentlab.models.base import OnText, Reply
from agentlab.models.local import gguf_header, images, repeating
from agentlab.models.local.chat_format import ChatFormat
from agentlab.models.local.engine import Engine, Job, environment, threads

# The whole window's memory is taken at the start, so it starts small and doubles when a request needs more.
_FIRST_WINDOW = 2048
_BATCH = 128  # tokens of a prompt that are read between two chances to stop
_KEPT_SHARE = 0.4  # the memory for other agents' prompts, as a share of the parameters, at a byte each
_MOST_KEPT_MIB = 400
_LONGEST_SOCKET_PATH = 100
# Unlike llama.cpp's defaults, these filter nothing unasked, and apply the temperature first, as servers do.
_SAMPLING = {
    "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
    "top_k": 0,
    "top_p": 1.0,
    "repeat_last_n": 256,
}

# From the tokens that a prompt takes over and all its tokens: whether to end the request before it writes.
Veto = Callable[[int, int], bool]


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
        super().__init__(
            name, self._header.parameters, ChatFormat(self._header.template, self._header.control_tokens)
        )
        self.sees, self.end_token = projector is not None, self._header.end_token
        self._model, self._projector = model, projector
        self._written = repeating.Written()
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
        settings.cache_ram_mib = min(
            max(int(self._header.parameters * _KEPT_SHARE) >> 20, 64), _MOST_KEPT_MIB
        )
        # On a processor flash attention is the slower kind, and its rounding depends on how a prompt is cut up.
        settings.flash_attn_type = library().llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
        # Weights of 4 bits are rearranged as they load, and a mapped file would stay in memory beside them.
        settings.load_mode = library().llama_load_mode.LLAMA_LOAD_MODE_NONE
        settings.fit_params = settings.warmup = settings.prefill_assistant = settings.ui = False
        settings.verbosity, settings.n_threads_http = -1, 1
        settings.api_keys = [secrets.token_hex()]  # nobody knows it: for where the address has to be a port
        with _private_address() as address:
            settings.hostnames = [address]
            return library().Server(settings)

    def _write(self, job: Job, on_text: OnText, stop: threading.Event) -> Reply:
        written, repeats = self._written.within(job.messages), repeating.must_repeat(job)
        if repeats and self._can_build_on_earlier_prompts:
            stream = self._repeatably(job, on_text, stop, written)
        else:
            stream = self._request(job, on_text, stop, reuse=not repeats)
        total = stream.prompt_tokens
        end = total + (stream.reply.tokens_out or job.options["max_tokens"])
        self._written.add(job.messages, total - ((total - stream.kept) % _BATCH == 1), end)
        for stretch in written.values():
            if stretch.holds(stream.kept):  # all that was computed now rests on that reply
                stretch.end = max(stretch.end, end)
        return stream.reply

    @functools.cached_property
    def _can_build_on_earlier_prompts(self) -> bool:
        plain = self._header.architecture in repeating.PLAIN_ARCHITECTURES and not self.sees
        return plain and repeating.reads_alike(self.server())

    def _repeatably(
        self, job: Job, on_text: OnText, stop: threading.Event, written: dict[int, repeating.Stretch]
    ) -> "_Stream":
        """Reads only what is new, and yet gives the reply that a fresh engine would."""

        def on_written(kept: int, total: int) -> bool:
            return any(stretch.holds(kept) for stretch in written.values())

        def on_lone_token(kept: int, total: int) -> bool:
            return on_written(kept, total) or (total - kept) % _BATCH == 1

        def rewind(turns: int, *, reuse: bool) -> None:
            back = repeating.rewinding(job, turns)
            if self._request(back, _ignore, stop, reuse=reuse, veto=on_written).vetoed:
                self._request(back, _ignore, stop, reuse=False)

        if (turns := len(job.messages) - 2) in written:  # the usual next turn of a conversation
            rewind(turns, reuse=True)
        stream = self._request(job, on_text, stop, reuse=True, veto=on_lone_token)
        if stream.vetoed:
            rewind(len(job.messages), reuse=not on_written(stream.kept, stream.prompt_tokens))
            stream = self._request(job, on_text, stop, reuse=True, veto=on_lone_token)
        return self._request(job, on_text, stop, reuse=False) if stream.vetoed else stream

    def _request(
        self, job: Job, on_text: OnText, stop: threading.Event, *, reuse: bool, veto: Veto | None = None
    ) -> "_Stream":
        body = _body(job) | {"cache_prompt": reuse}
        while True:
            stream = _Stream(
                on_text, stop, veto, job.options["max_tokens"], self._window, self._header.window
            )
            try:
                self.server().handle_chat_completions(body, stream.take)
            except RuntimeError as error:
                raise self._refused(str(error)) from None
            if stream.prompt_tokens >= self._header.window:
                raise self._too_long(self._header.window)
            if stream.window == self._window:
                break
            self._server, self._window = None, stream.window
        if stream.error:
            raise self._refused(stream.error)
        return stream

    def server(self) -> Any:
        """The library's own object, started anew if the window has grown."""
        self._server = self._server or self._start()
        return self._server


def _ignore(piece: str) -> None:
    pass


def _body(job: Job) -> dict[str, Any]:
    options = dict(job.options)
    options["repeat_penalty"] = options.pop("repetition_penalty", 1.0)
    options["logit_bias"] = [[token, bias] for token, bias in options.get("logit_bias", {}).items()]
    options["chat_template_kwargs"] = {"enable_thinking": job.thinking, **job.variables}
    if job.grammar:
        options["grammar"] = f"%llguidance {{}}\n{job.grammar}"
    streamed = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}
    return {"messages": images.readable(job.messages), **_SAMPLING, **options, **streamed}


class _Stream:
    """Gathers the chunks of one request. It ends the request at once if that needs a larger window, or on a veto."""

    def __init__(
        self,
        on_text: OnText,
        stop: threading.Event,
        veto: Veto | None,
        longest: int,
        window: int,
        largest: int,
    ) -> None:
        self._veto, self.vetoed, self.kept = veto, False, 0
        self._on_text, self._stop, self._longest, self._largest = on_text, stop, longest, largest
        self.reply, self.error = Reply(cost=0.0), ""
        self.prompt_tokens, self.window = 0, window

    def take(self, chunk: dict[str, Any]) -> bool:
        """True ends the request."""
        error = chunk.get("error", {})
        self.error = error.get("message", "")
        size = error.get("n_prompt_tokens") or chunk.get("prompt_progress", {}).get("total")
        if size and self._outgrows(size):
            return True
        if progress := chunk.get("prompt_progress"):
            self.kept = progress["cache"]
            if self._veto and self._veto(self.kept, self.prompt_tokens):
                self.vetoed = True
                return True
        for choice in chunk.get("choices", ()):
            self.reply.thinking += choice["delta"].get("reasoning_content") or ""
            piece = choice["delta"].get("content") or ""
            # The line break that ends a think block comes as content, even where the template wrote the block.
            if piece := piece if self.reply.text else piece.lstrip("\n"):
                self.reply.text += piece
                self._on_text(piece)
            if reason := choice["finish_reason"]:
                self.reply.truncated = reason == "length"
        if usage := chunk.get("usage"):
            self.reply.tokens_in, self.reply.tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
        return bool(error) or self._stop.is_set() or native.exiting.is_set()

    def _outgrows(self, prompt_tokens: int) -> bool:
        self.prompt_tokens, before = prompt_tokens, self.window
        while self.window < min(prompt_tokens + self._longest + 1, self._largest):
            self.window = min(self.window * 2, self._largest)
        return self.window > before
