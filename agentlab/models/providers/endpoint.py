"""Any OpenAI-compatible server, spoken to directly."""

import json
from typing import Any
from urllib.parse import urlsplit

from agentlab.core.errors import ModelError
from agentlab.core.options import check_model_options
from agentlab.models.base import Model, OnText, Reply, Request, public_query, public_url
from agentlab.models.failures import broken, quoted, refusal
from agentlab.models.providers import connection, ollama, wire
from agentlab.models.providers.assembler import Assembler
from agentlab.record.secrets import remember_secrets

_KEY_NAME = "AGENTLAB_API_KEY"
_IN_HEADERS = ("api_key", "extra_headers")


class Endpoint(Model):
    """A model on an OpenAI-compatible server such as Ollama, vLLM or a gateway. It needs no litellm.

    base_url: the address before "/chat/completions". A query, such as Azure's `?api-version=`, is kept.
    model: the name under which the server knows the model.
    api_key: sent as a bearer token. A pickle of the Endpoint, or of an agent with it, holds this key.
    model_options: fields of every request, such as `temperature`. Besides, `extra_headers` is a dict of
        headers, `timeout` the seconds for one request, and `input_cost_per_token` with
        `output_cost_per_token` the price in dollars. Without them the cost is what the server reports, if any.

    >>> Agent("helper", model=Endpoint("http://localhost:11434/v1", "mistral"))
    """

    _over_http_ = True

    def __init__(self, base_url: str, model: str, api_key: str | None = None, **model_options: Any) -> None:
        check_model_options(Endpoint, model_options)
        self.options = {**model_options, **({"api_key": api_key} if api_key else {})}
        remember_secrets({**self.options, "base_url": base_url})
        url = urlsplit(base_url.strip())
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError('base_url must be a web address, such as "http://localhost:11434/v1".')
        if not model:
            raise ValueError("An Endpoint needs the name under which the server knows the model.")
        url = url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions"))
        self.name = model
        self.base_url = public_url(url.geturl())
        self._url = url._replace(path=url.path + "/chat/completions").geturl()

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r}, {self.name!r})"

    def identity(self) -> dict[str, Any]:
        query = public_query(self._url) if "?" in self._url else ""
        return {"model": self.name, "base_url": self.base_url, **({"server": query} if query else {})}

    async def prepare(self) -> None:
        await connection.open_session()

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        import aiohttp

        headers = connection.headers_of(request.options)
        options = {name: value for name, value in request.options.items() if name not in _IN_HEADERS}
        extra, seconds = options.pop("extra_body", {}), options.pop("timeout", None)
        timeout = connection.time_limit(seconds)
        fields = {"model": self.name, **options, **extra, **wire.body(request, stream=on_text is not None)}
        data, status = json.dumps(fields).encode(), None
        assembler = Assembler(self._label, _KEY_NAME, on_text)
        try:
            async with await connection.post(self._url, data, headers, timeout) as response:
                status = response.status
                if status >= 300:
                    raise await self._refusal(response)
                await self._read(response, assembler)
            if assembler.fingerprint == ollama.FINGERPRINT:
                assembler.fail(
                    await ollama.Ollama(self.name, self._url, request).objection(assembler.reply())
                )
            return assembler.reply()
        except aiohttp.ClientConnectorCertificateError as error:
            failure = ModelError(
                f"The certificate of {self.base_url} is not trusted: {quoted(str(error.certificate_error))}. "
                "If your organisation issued it, set REQUESTS_CA_BUNDLE to its certificate file."
            )
        except TimeoutError:
            failure = broken(self._label, "it did not answer in time.", status)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            failure = broken(self._label, f"{type(error).__name__}: {error}.", status)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            failure = broken(self._label, f"its body is no chat completion ({type(error).__name__}).", status)
        raise failure  # out here, so that it does not carry an exception that holds the request's headers

    @property
    def _label(self) -> str:
        return f"{self.name} at {self.base_url}"

    async def _refusal(self, response: Any) -> ModelError:
        label, detail = self._label, await response.text(errors="replace")
        if response.url.origin() != type(response.url)(self._url).origin():
            label += f" (redirected to {response.url.origin()}, and keys do not follow to another server)"
        return refusal(label, response.status, detail, key_name=_KEY_NAME, headers=response.headers)

    async def _read(self, response: Any, assembler: Assembler) -> None:
        if response.content_type != "text/event-stream":
            assembler.add(json.loads(await response.read()), whole=True)
            return
        async for event in connection.events(response):
            if event is None:
                assembler.finish("stop")
            else:
                assembler.add(event, whole=False)
        if not assembler.finished:
            raise broken(self._label, "the stream broke off midway.", response.status)


def from_environment(model: str, base_url: str, api_key: str) -> Endpoint:
    if not model:
        raise ModelError("AGENTLAB_BASE_URL is set, so AGENTLAB_MODEL must name a model on that server.")
    return Endpoint(base_url, model, api_key or None)
