"""Turns a provider's refusal into an error that names the remedy and says whether to try again."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from agentlab.core.errors import ModelError
from agentlab.record.secrets import redact
from agentlab.record.text import clip

_OVERFLOW = re.compile(
    r"context.(window|length|size)|maximum context|prompt is too long|too many tokens|input is too long", re.I
)
_NO_SCHEMA = re.compile(r"response.format|schema|output.format|grammar", re.I)


class EmptyReplyError(ModelError):
    """The model answered with no text."""


def is_overflow(error: BaseException) -> bool:
    return isinstance(error, ModelError) and bool(_OVERFLOW.search(str(error)))


def refuses_schema(error: ModelError) -> bool:
    return error.http_status in (400, 422) and bool(_NO_SCHEMA.search(str(error)))


def retry_after(headers: Mapping[str, str]) -> float | None:
    given = headers.get("retry-after", "")
    try:
        return float(given) if given[:1].isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
    except ValueError:
        return None


def refusal(model: str, status: int, detail: str, *, key_name: str, wait: float | None = None) -> ModelError:
    detail = clip(redact(detail, error=True), 400)
    retryable = status in (408, 409, 429) or status >= 500
    remedy = ""
    if status in (401, 403):
        remedy = f"Check the API key: give api_key=, or set {key_name}."
    elif status == 404:
        remedy = "Check the model name, and the server's address if you gave one."
    elif "insufficient_quota" in detail:
        retryable, remedy = False, "Check the account's credit."
    elif status != 429 and _OVERFLOW.search(detail):
        retryable, remedy = False, "The prompt overflows the model's context window: shorten it."
    elif status == 429:
        remedy = "If it persists, set configure(requests_per_minute=...) or lower max_concurrency."
    message = f"{model} answered HTTP {status}: {detail} {remedy}".strip()
    return ModelError(message, http_status=status, retryable=retryable, retry_after=wait)


def broken(model: str, detail: str, status: int | None = None) -> ModelError:
    """No connection, a dropped one, or a body that is no reply."""
    return ModelError(
        f"{model} gave no whole reply: {clip(redact(detail, error=True), 400)} "
        "Check that the server is running and that its address is right.",
        http_status=status,
        retryable=True,
    )
