"""From what a user wrote as `model=` to the model that runs."""

import functools
from collections.abc import Mapping
from typing import Any

from agentlab.core.settings import Settings
from agentlab.models import local
from agentlab.models.base import Model
from agentlab.models.embeddings import EmbeddingModel
from agentlab.models.providers import endpoint, warming
from agentlab.models.providers.litellm_model import LiteLLM

warming.warm_between_cells()

_UNPREFIXED = [
    (("gpt-", "chatgpt-", "o1", "o3", "o4", "text-embedding-3", "text-embedding-ada"), "openai"),
    (("claude",), "anthropic"),
]


@functools.lru_cache(maxsize=256)
def named(name: str) -> Model:
    return local.Local(name) if name.startswith("local/") else LiteLLM(name)


_from_environment = functools.lru_cache(maxsize=8)(endpoint.from_environment)


def resolve(spec: Any, settings: Settings) -> tuple[Model, Mapping[str, Any]]:
    """The model, and the configured options, which belong to the default model alone."""
    if spec is not None:
        return named(spec) if isinstance(spec, str) else _checked(spec), {}
    name, base_url, _ = settings.environment
    if settings.model is None and base_url:
        return _from_environment(*settings.environment), settings.model_options
    return resolve(settings.model or name or local.DEFAULT, settings)[0], settings.model_options


def provider_of(model: Model) -> str | None:
    """None if it is not known. A slash in the name of an `Endpoint` or a user's own model says nothing of it."""
    if model.scripted:
        return "scripted"
    if isinstance(model, endpoint.Endpoint):
        return "openai_compatible"
    if not isinstance(model, LiteLLM | local.Local | EmbeddingModel):
        return None
    prefix, slash, _ = model.name.partition("/")
    return prefix if slash else next((name for start, name in _UNPREFIXED if prefix.startswith(start)), None)


def _checked(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"{type(model).__name__} must be a subclass of agentlab.Model to serve as a model.")
    if not (isinstance(name := getattr(model, "name", None), str) and name):
        raise TypeError(
            f'{type(model).__name__} needs a name, for the record and the cache: add name = "my-model" to the class.'
        )
    return model
