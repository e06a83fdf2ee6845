"""Every provider, through litellm."""

import contextlib
import copy
import functools
import gc
import os
import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.frame import current_frame
from agentlab.core.loop import close_at_exit, in_thread
from agentlab.models import wire
from agentlab.models.base import Model, OnText, Reply, Request
from agentlab.models.failures import broken, refusal, retry_after
from agentlab.record.secrets import redact, remember_environment
from agentlab.record.text import clip

_NO_KEY = re.compile(r"missing .{0,20}(credentials|api.key)|api.key.{0,40}(must be set|not set)", re.I)
_loading = threading.Lock()


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """The import makes many lasting objects, and each pass of the collector over them stops all threads."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # together these file them as old, without a pass
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()


@functools.cache
def _litellm() -> Any:
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # else the import fetches a price list
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")  # fetched on the loop, blocking it
    with _uncollected():
        import litellm

    litellm.suppress_debug_info = True
    # Its own exit handler uses a new loop, and from Python 3.12 on prints "Task was destroyed".
    # Ours must be registered later to run first, and litellm registers at its first lazy look-up.
    hasattr(litellm, "no_such_attribute")
    close_at_exit(litellm.close_litellm_async_clients)
    # pydantic's remarks on litellm's own types would land in the user's cell.
    warnings.filterwarnings("ignore", message="Item .* on TypedDict class .* `ReadOnly`", module="pydantic")
    return litellm


class LiteLLM(Model):
    over_http = True

    def __init__(self, name: str) -> None:
        self.name = name
        # "ollama/" would flatten the conversation into one prompt.
        self._target = re.sub(r"^ollama/", "ollama_chat/", name)
        self._provider = ""
        self._price: tuple[float, float] | None = None
        self._takes_schema = self._streams = False

    async def prepare(self) -> None:
        frame = current_frame()
        streams = bool(frame.listeners or frame.run.watched)
        if not self._provider or (streams and not self._streams):
            await in_thread(self._load_once, streams)

    def _load_once(self, streams: bool) -> None:
        with _loading:
            if not self._provider:
                self._load()
            if streams and not self._streams:
                # The first stream would load a tokenizer on the loop. If that fails, it will say so itself.
                with contextlib.suppress(Exception):
                    _litellm().token_counter(model=self._target, text="warm")
                self._streams = True

    def _load(self) -> None:
        litellm = _litellm()
        try:
            model, provider, *_ = litellm.get_llm_provider(self._target)
        except litellm.BadRequestError:
            raise ModelError(
                f"litellm knows no provider for the model {self.name!r}. Put the provider first, as in "
                '"openai/gpt-4o-mini" or "ollama/mistral", or use an Endpoint.'
            ) from None
        if provider == "ollama_chat":
            # Unless it knows the model, litellm asks the server about it with blocking requests.
            free = {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0, "mode": "chat"}
            known = {**free, "litellm_provider": provider, "supports_function_calling": True}
            litellm.model_cost.update({self._target: known, f"ollama/{model}": known})
        with contextlib.suppress(
            Exception
        ):  # litellm raises a bare Exception for a model it has no entry for
            info = litellm.model_cost.get(self._target) or litellm.get_model_info(self._target)
            listed = litellm.model_cost.get(info.get("key"), info)
            self._price = float(listed["input_cost_per_token"]), float(listed["output_cost_per_token"])
        self._takes_schema = "response_format" in (litellm.get_supported_openai_params(model, provider) or ())
        self._provider = provider

    def price(self, options: dict[str, Any]) -> tuple[float, float] | None:
        return self._price

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        if request.schema and not self._takes_schema:
            request = replace(request, schema=None)
        # litellm edits messages and schemas in place.
        fields = {**request.options, **copy.deepcopy(wire.body(request, stream=on_text is not None))}
        assembler = wire.Assembler(on_text)
        try:
            response = await _litellm().acompletion(
                model=self._target, max_retries=0, num_retries=0, **fields
            )
            if on_text is None:
                assembler.add(response, "message")
                reply = assembler.reply()
                reply.cost = response._hidden_params.get("response_cost") if self._price else None
                return reply
            async with contextlib.aclosing(response):
                async for chunk in response:
                    assembler.add(chunk, "delta")
            # litellm makes up a finish reason for a stream that just stops.
            if response.received_finish_reason or response.intermittent_finish_reason:
                return assembler.reply()
            failure = broken(self.name, "the stream broke off midway.", 200)
        except MemoryError:
            raise
        except Exception as error:
            failure = self._explain(error)
        raise failure  # out here, so that it does not carry an exception that holds the key

    def _explain(self, error: Exception) -> ModelError:
        remember_environment()
        litellm = _litellm()
        detail = str(getattr(error, "message", error)).split("\nTraceback")[0]
        key_name = f"{self._provider.upper()}_API_KEY"
        # litellm's own exceptions invent a status; the innermost one has the server's.
        responses = [each.response for each in _causes(error) if _is_real(getattr(each, "response", None))]
        if responses and (status := responses[-1].status_code) >= 300:
            return refusal(
                self.name, status, detail, key_name=key_name, wait=retry_after(responses[-1].headers)
            )
        if _NO_KEY.search(detail):
            return ModelError(f"{self.name} needs an API key: give api_key=, or set {key_name}.")
        if isinstance(error, litellm.BadRequestError | litellm.AuthenticationError | TypeError):
            return ModelError(
                f"litellm refused the request to {self.name}: {clip(redact(detail, error=True), 400)}"
            )
        return broken(self.name, detail)


def _causes(error: BaseException | None) -> Iterator[Any]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _is_real(response: Any) -> bool:
    return bool(getattr(response, "extensions", None)) or "content-type" in getattr(response, "headers", ())
