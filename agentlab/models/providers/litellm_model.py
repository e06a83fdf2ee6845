"""Every provider, through litellm."""

import contextlib
import copy
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.frame import current_frame
from agentlab.core.loop import in_thread
from agentlab.models.base import Model, OnText, Reply, Request, public_query, public_url
from agentlab.models.failures import blind, broken
from agentlab.models.providers import ollama, wire
from agentlab.models.providers.assembler import Assembler
from agentlab.models.providers.litellm_errors import explain
from agentlab.models.providers.litellm_import import litellm, loading, read_dotenv, rehearse
from agentlab.models.providers.litellm_replies import read_response, read_stream

_OLLAMA = "ollama_chat"  # litellm's "ollama" would flatten the conversation into one prompt


@dataclass(frozen=True)
class _Route:
    """What litellm knows about a name."""

    target: str
    provider: str
    price: tuple[float, float] | None
    takes_schema: bool

    @property
    def key_name(self) -> str:
        return f"{self.provider.upper()}_API_KEY"


class _ImageDropped(BaseException):
    """No `Exception`, since litellm would swallow that and send the request."""


class LiteLLM(Model):
    _over_http_ = True

    def __init__(self, name: str) -> None:
        read_dotenv()
        self.name = name
        self._routes: dict[str | None, _Route] = {}
        self._loaded: set[bool] = set()  # for whole replies, and for streams

    def identity(self) -> dict[str, Any]:
        prefix, slash, _ = self.name.partition("/")
        urls = _addresses_set_for(
            prefix if slash else "anthropic" if prefix.startswith("claude") else "openai"
        )
        server = " ".join(f"{public_url(url)}?{public_query(url)}".rstrip("?") for url in urls)
        return {"model": self.name, **({"server": server} if server else {})}

    async def prepare(self) -> None:
        frame = current_frame()
        streams = bool(frame.listeners or frame.run.watched)
        if streams not in self._loaded:
            await in_thread(self.load, streams)

    def load(self, streams: bool) -> None:
        """All the work of a first request that would otherwise block the loop and count as the model's time."""
        with loading:
            rehearse(streams)
            if streams and streams not in self._loaded:
                with contextlib.suppress(Exception):  # if the tokenizer cannot load, the request will say so
                    litellm().token_counter(model=self._route({}).target, text="warm")
            self._loaded |= {streams, False}

    async def _ready_(self, request: Request) -> None:
        if request.options.get("custom_llm_provider") not in self._routes:
            await in_thread(self._route, request.options)

    def _route(self, options: dict[str, Any]) -> _Route:
        provider = options.get("custom_llm_provider")
        if provider not in self._routes:
            self._routes[provider] = _find_route(self.name, provider)
        return self._routes[provider]

    def price(self, options: dict[str, Any]) -> tuple[float, float] | None:
        return self._route(options).price

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        route = self._route(request.options)
        assembler = Assembler(self.name, route.key_name, on_text)
        if route.provider == _OLLAMA and (blindness := await _ollama(route, request).blindness()):
            raise blindness
        reply = await self._send(route, request, assembler, stream=on_text is not None)
        if route.provider != _OLLAMA and assembler.fingerprint == ollama.FINGERPRINT:
            assembler.fail(await _ollama(route, request).objection(reply))
        return reply

    async def _send(self, route: _Route, request: Request, assembler: Assembler, *, stream: bool) -> Reply:
        try:
            response = await litellm().acompletion(**_arguments(route, request, stream=stream))
            if stream:
                await read_stream(response, assembler)
            else:
                read_response(response, assembler)
            if assembler.finished or not stream:
                reply, cost = assembler.reply(), response._hidden_params.get("response_cost")
                if reply.cost is None and (cost or route.price):  # its 0 also stands for unknown
                    reply.cost = cost
                return reply
            failure = broken(self.name, "the stream broke off midway.", 200)
        except _ImageDropped:
            failure = blind(self.name)
        except MemoryError:
            raise
        except Exception as error:
            failure = explain(error, self.name, route.key_name)
        raise failure  # out here, so that it does not carry an exception that holds the key

    async def embed(self, texts: list[str], options: dict[str, Any]) -> tuple[list[list[float]], int | None]:
        """Each text's vector, and the number of tokens that were billed."""
        try:
            response = await litellm().aembedding(
                model=self.name, input=texts, max_retries=0, num_retries=0, **options
            )
            rows = sorted(response.data, key=lambda row: row["index"])
            return [row["embedding"] for row in rows], response.usage and response.usage.prompt_tokens
        except MemoryError:
            raise
        except Exception as error:
            failure = explain(error, self.name, self._route(options).key_name)
        raise failure


def _addresses_set_for(provider: str) -> list[str]:
    """What variables such as OPENAI_BASE_URL say. Their names follow a rule, so litellm need not be loaded."""
    stems = dict.fromkeys([provider.upper(), re.sub("_(CHAT|AI)$", "", provider.upper())])
    names = [f"{stem}_{end}" for stem in stems for end in ("BASE_URL", "API_BASE")]
    return list(filter(None, map(os.environ.get, names)))


def _ollama(route: _Route, request: Request) -> ollama.Ollama:
    given = [request.options.get("api_base"), request.options.get("base_url")]
    address = next(filter(None, [*given, *_addresses_set_for(route.provider)]), "http://localhost:11434")
    return ollama.Ollama(route.target.partition("/")[2], address, request)


def _find_route(name: str, given_provider: str | None) -> _Route:
    library = litellm()
    target = re.sub(r"^ollama/", f"{_OLLAMA}/", name)
    try:
        model, provider, *_ = library.get_llm_provider(
            target, _OLLAMA if given_provider == "ollama" else given_provider
        )
    except library.BadRequestError:
        raise ModelError(
            f"litellm knows no provider for the model {name!r}. Put the provider first, as in "
            '"openai/gpt-4o-mini", "ollama/mistral" or "local/<Hugging Face id>", or use an Endpoint.'
        ) from None
    if given_provider:
        target = f"{provider}/{model}"
    if provider == _OLLAMA:
        # Unless it knows the model, litellm asks the server about it with blocking requests.
        free = {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0, "mode": "chat"}
        known = {**free, "litellm_provider": provider, "supports_function_calling": True}
        library.model_cost.update({target: known, f"ollama/{model}": known})
    price = None
    with contextlib.suppress(Exception):  # litellm raises a bare Exception for a model it has no entry for
        info = library.model_cost.get(target) or library.get_model_info(target)
        listed = library.model_cost.get(info.get("key"), info)
        price = float(listed["input_cost_per_token"]), float(listed["output_cost_per_token"])
    takes_schema = "response_format" in (library.get_supported_openai_params(model, provider) or ())
    return _Route(target, provider, price, takes_schema)


def _arguments(route: _Route, request: Request, *, stream: bool) -> dict[str, Any]:
    if request.schema and not route.takes_schema:
        request = replace(request, schema=None)
    # litellm edits messages and schemas in place.
    fields = {**request.options, **copy.deepcopy(wire.body(request, stream=stream))}
    fields.pop("custom_llm_provider", None)  # the target names it
    if route.provider == _OLLAMA:
        fields["extra_body"] = {**ollama.KEEP_THE_PROMPT, **fields.get("extra_body", {})}
    elif images := wire.images(request.messages):
        fields["logger_fn"] = _image_check(images)
    return {**fields, "model": route.target, "max_retries": 0, "num_retries": 0}


def _image_check(images: list[str]) -> Callable[[dict[str, Any]], None]:
    """For some providers litellm leaves images out without a word, so look at what it is about to send."""
    data = [url.partition(",")[2] for url in images if url.startswith("data:")]

    def check(call: dict[str, Any]) -> None:
        sent = call["log_event_type"] == "pre_api_call" and call["additional_args"].get("complete_input_dict")
        if sent and not all(map(str(sent).__contains__, data)):
            raise _ImageDropped

    return check
