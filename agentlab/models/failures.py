"""Turns a provider's refusal into an error that names the remedy and says whether to try again."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.record.secrets import redact
from agentlab.record.text import clip

_OVERFLOW = re.compile(
    r"context.(window|length|size)|maximum context|prompt is too long|too many tokens|input is too long"
    r"|input token count.{0,20} exceeds",
    re.I,
)
_THROTTLED = re.compile(r"throttl|too many tokens(, please wait| per )", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)
_MODERATED = re.compile(r"moderation|flagged|guardrail|content.(policy|filter|management)", re.I)
_BLIND = re.compile(
    r"(not|no endpoints found that) support.{0,20}(image(?!\W*(format|type))|vision|multi.?modal)"
    r"|image.(input|url).{0,20}(not|only) supported|not a multi.?modal|required for image input"
    r"|unknown variant .image_url",
    re.I,
)
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # Gemini's, in the body
_SEEING_MODEL = "Choose a model that can see images, or give it text in their place."


class EmptyReplyError(ModelError):
    """The model answered with no text."""


def is_overflow(error: BaseException) -> bool:
    return isinstance(error, ModelError) and not error.retryable and overflows(str(error), error.http_status)


def overflows(detail: str, status: int | None) -> bool:
    return status != 429 and bool(_OVERFLOW.search(detail)) and not _THROTTLED.search(detail)


def _retry_after(headers: Mapping[str, str], detail: str) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return int(float(milliseconds)) / 1000
        if given := headers.get("retry-after"):
            return (
                float(given) if given[0].isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
            )
    except (ValueError, OverflowError):
        return None
    return float(found[1]) if (found := _RETRY_DELAY.search(detail)) else None


def _verdict(status: int, detail: str, key_name: str) -> tuple[bool, str]:
    """Whether to try again, and the remedy. Providers share statuses among causes, so their words go first."""
    if status == 402 or _NO_CREDIT.search(detail):
        return False, "Check the account's credit."
    if status == 429 or _THROTTLED.search(detail):
        return True, "If it persists, set configure(requests_per_minute=...) or lower max_concurrency."
    if overflows(detail, status):
        return False, "The prompt overflows the model's context window: shorten it."
    if _BLIND.search(detail):
        return False, _SEEING_MODEL
    if status in (400, 403) and _MODERATED.search(detail):
        return False, "The provider's moderation refused the prompt: reword it."
    if status in (401, 403):
        return False, f"Check the API key: give api_key=, or set {key_name}."
    if status == 404:
        return False, "Check the model name, and the server's address if you gave one."
    return status in (408, 409) or status >= 500, ""


def quoted(detail: str) -> str:
    """A server's words, fit for an error."""
    return clip(redact(detail, error=True), 400)


def refusal(
    model: str, status: int, detail: str, *, key_name: str, headers: Mapping[str, str] | None = None
) -> ModelError:
    retryable, remedy = _verdict(status, detail, key_name)
    return ModelError(
        f"{model} answered HTTP {status}: {quoted(detail)} {remedy}".strip(),
        http_status=status,
        retryable=retryable,
        retry_after=_retry_after(headers or {}, detail),
    )


def reported(model: str, error: Any, *, key_name: str) -> ModelError:
    """An error in the body of an HTTP 200. Its own code, if it has one, says what kind it is."""
    detail = json.dumps(error, ensure_ascii=False, default=str)
    code = str(error.get("code")) if isinstance(error, Mapping) else ""
    assumed = 400 if "invalid_request" in detail else 500
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else assumed
    retryable, remedy = _verdict(status, detail, key_name)
    return ModelError(
        f"{model} reported an error in its reply: {quoted(detail)} {remedy}".strip(),
        http_status=200 if status == 500 else status,
        retryable=retryable,
        retry_after=_retry_after({}, detail),
    )


def broken(model: str, detail: str, status: int | None = None) -> ModelError:
    """No connection, a dropped one, or a body that is no reply."""
    return ModelError(
        f"{model} gave no whole reply: {quoted(detail)} "
        "Check that the server is running and that its address is right.",
        http_status=status,
        retryable=True,
    )


def passing_fault(model: str, error: Exception) -> ModelError | None:
    """An exception from a user's own model as a `ModelError`, if it is worth trying again."""
    if isinstance(status := getattr(error, "status_code", None), int):
        headers = getattr(getattr(error, "response", None), "headers", None)
        fault = refusal(model, status, str(error), key_name="", headers=headers)
        return fault if fault.retryable else None
    if isinstance(error, ConnectionError | TimeoutError):
        return broken(model, f"{type(error).__name__}: {error}.")
    return None


def blind(model: str) -> ModelError:
    return ModelError(f"{model} cannot see images. {_SEEING_MODEL}")
