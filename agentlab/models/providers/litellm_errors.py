"""Finds what the server said among litellm's exceptions, which wrap it and invent statuses of their own."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.failures import broken, quoted, refusal, reported
from agentlab.models.providers.litellm_import import litellm
from agentlab.record.secrets import remember_environment

_NO_KEY = re.compile(r"missing .{0,20}(credentials|api.key)|api.key.{0,40}(must be set|not set)", re.I)


def explain(error: Exception, model: str, key_name: str) -> ModelError:
    remember_environment()
    detail = str(getattr(error, "message", error)).split("\nTraceback")[0]
    causes = list(_causes(error))
    responses = [each.response for each in causes if _is_real(getattr(each, "response", None))]
    if responses and (status := responses[-1].status_code) >= 300:
        with contextlib.suppress(RuntimeError):  # httpx's, for a body that was never read
            detail = responses[-1].text or detail
        return refusal(model, status, detail, key_name=key_name, headers=responses[-1].headers)
    if _NO_KEY.search(detail):
        return ModelError(f"{model} needs an API key: give api_key=, or set {key_name}.")
    # An error inside an HTTP 200. In a stream the innermost exception has its body, otherwise only its code.
    if isinstance(body := getattr(causes[-1], "body", None), dict) and "message" in body:
        return reported(model, body, key_name=key_name)
    if type(causes[-1]) is Exception and (code := getattr(causes[-1], "status_code", None)):
        return reported(model, {"code": code, "message": detail}, key_name=key_name)
    if isinstance(error, litellm().RateLimitError):
        return reported(model, {"code": 429, "message": detail}, key_name=key_name)
    if isinstance(error, litellm().BadRequestError | litellm().AuthenticationError | TypeError):
        return ModelError(f"litellm refused the request to {model}: {quoted(detail)}")
    return broken(model, detail)


def _causes(error: BaseException | None) -> Iterator[Any]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _is_real(response: Any) -> bool:
    return bool(getattr(response, "extensions", None)) or "content-type" in getattr(response, "headers", ())
