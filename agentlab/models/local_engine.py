"""The mistral.rs engine behind a blocking interface. Everything here runs off the event loop."""

import contextlib
import json
import os
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models import hub
from agentlab.models.base import Message, OnText, Reply
from agentlab.models.native import exiting, native_call

_SMALL_BYTES, _TINY_BYTES = 1_000_000_000, 400_000_000  # of weights, at two bytes a parameter
_STARTING_POINTS = 16  # each costs a token's time at loading

_loading = threading.Lock()
_engines: "dict[str, Engine]" = {}


def loaded(name: str) -> "Engine | None":
    if any(engine.pid != os.getpid() for engine in list(_engines.values())):
        raise ModelError(
            f"{name} cannot run in a process that was forked after a local model had loaded, since the "
            'engine\'s threads are gone. Start workers with multiprocessing.get_context("spawn").'
        )
    return _engines.get(name)


def load(name: str) -> "Engine":
    with _loading:
        if name not in _engines:
            _engines[name] = Engine(name)
        return _engines[name]


@contextlib.contextmanager
def _engine_environment() -> Iterator[None]:
    """Variables that the engine reads once, at its start. The user's own values win."""
    # Its threads spin while they wait for each other, so a busy process on one of their cores slows them
    # all. Hence half the cores, and less spinning. Two at least, since one writes at half the speed.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = {
        "RUST_LOG": "off",
        "CANDLE_NUM_THREADS": str(min(max(cores // 2, 2), cores, 4)),
        "CANDLE_BARRIER_POOL_SPIN_LIMIT": "3000",
    }
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]  # a Rust backtrace may follow


class Engine:
    def __init__(self, name: str) -> None:
        self.name, self.pid = name, os.getpid()
        self.busy = threading.Lock()  # the runner takes one caller at a time
        with native_call(), _engine_environment():
            try:
                import mistralrs
            except ImportError as error:
                raise hub.not_installed(name, error) from None
        self._library: Any = mistralrs
        folder = hub.locate(name)
        size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        self.small, self.tiny = size < _SMALL_BYTES, size < _TINY_BYTES
        try:
            config = json.loads((folder / "config.json").read_bytes())
            self.end_token = config.get("eos_token_id")
            with native_call(), _engine_environment():
                # Half precision reads a prompt faster, but where memory is slow it writes at half the
                # speed of 8 bits, which only a tiny model can afford. Other families overflow in it.
                self._runner = self._start(str(folder), half=self.tiny and config["model_type"] == "llama")
        except Exception as error:
            raise ModelError(
                f"Could not load {name}: {_first_line(error)}. If the files in {folder} are damaged, get "
                "them anew; if mistral.rs does not know this kind of model, serve it with Ollama."
            ) from None

    def _start(self, folder: str, *, half: bool) -> Any:
        library = self._library
        runner = library.Runner(
            library.Which.Plain(folder, dtype=library.ModelDType.F16 if half else library.ModelDType.Auto),
            in_situ_quant=None if half else "Q8_0",
            max_seqs=1,  # batches crash on a CPU
            prefix_cache_n=0,  # on a CPU it never evicts, and grows by 20 MB with each request
            token_source="none",
        )
        # Its thread pools start with the first request, which therefore must see our environment.
        # Its sampler has a fixed seed: a random number of draws keeps a new kernel from repeating the last.
        draws = 2 + secrets.randbelow(_STARTING_POINTS)
        runner.send_completion_request(
            library.CompletionRequest("1, 2, 3,", model="default", max_tokens=draws, temperature=0.5)
        )
        return runner

    def generate(
        self, messages: list[Message], options: dict[str, Any], on_text: OnText, stop: threading.Event
    ) -> Reply:
        """Write a reply. `stop` is heeded at each token, so not while the prompt is being read."""
        with self.busy, native_call():
            if stop.is_set():
                return Reply()
            try:
                return self._stream(messages, options, on_text, stop)
            except Exception as error:
                raise self._explain(_first_line(error)) from None

    def _stream(
        self, messages: list[Message], options: dict[str, Any], on_text: OnText, stop: threading.Event
    ) -> Reply:
        request = self._library.ChatCompletionRequest(messages, model="default", stream=True, **options)
        reply = Reply(cost=0.0)
        for chunk in self._runner.send_chat_completion_request(request):
            if stop.is_set() or exiting.is_set():
                break  # dropping the stream ends the generation
            choice = chunk.choices[0]
            reply.thinking += choice.delta.reasoning_content or ""
            if piece := choice.delta.content:
                reply.text += piece
                on_text(piece)
            reply.truncated = choice.finish_reason == "length"
            if chunk.usage:
                reply.tokens_in, reply.tokens_out = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
        return reply

    def _explain(self, cause: str) -> ModelError:
        if "sequence length is greater" in cause:
            return ModelError(
                f"The prompt does not fit the context window of {self.name} "
                f"({self._runner.max_sequence_length():,} tokens). Shorten it, or split it with MapReduce."
            )
        if "Invalid grammar" in cause:
            return ModelError(f"{self.name} cannot follow this schema ({cause}). Use simpler types.")
        return ModelError(f"{self.name} could not serve the request: {cause}")
