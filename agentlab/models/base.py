"""What a model back end takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

Message = dict[str, Any]
OnText = Callable[[str], None]

PRICE_OPTIONS = ("input_cost_per_token", "output_cost_per_token")


def public_url(url: str) -> str:
    """The address without the parts that can hold a key."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().rstrip("/")


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. Among `Scripted` replies it plays one.

    `Scripted(ToolCall("add", {"a": 1, "b": 2}), "It is 3.")` calls `add`, then answers.
    `arguments` is a dict, or the JSON text as a model wrote it.
    """

    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    id: str = ""


@dataclass(slots=True)
class Request:
    """One chat completion. Messages and tools are in the OpenAI format."""

    messages: list[Message]
    options: dict[str, Any] = field(default_factory=dict)
    tools: list[dict[str, Any]] = field(default_factory=list)
    schema: dict[str, Any] | None = None  # the JSON schema of the reply, enforced where the model can
    # A narrower schema that a small local model gets instead. It follows from the messages.
    narrow_schema: dict[str, Any] | None = None


@dataclass(slots=True)
class Reply:
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking: str = ""
    truncated: bool = False
    filtered: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None


class Model:
    """A back end. It makes one request at a time: `models.client` adds cache, retries and limits."""

    name: str
    options: Mapping[str, Any] = {}  # its own defaults, under those of each request
    scripted = False
    over_http = False
    slots: int | None = None  # how many requests it can serve at once, where that is limited

    def identity(self) -> dict[str, Any]:
        """What tells this model's replies from another's, for the cache. Loads nothing, holds no key."""
        return {"model": self.name}

    async def prepare(self) -> None:
        """Import, download or load whatever is needed, off the loop. No timeout runs meanwhile."""

    async def ready(self, request: Request) -> None:
        """Wait until it can start on this request. Called with a slot in hand; no timeout runs meanwhile."""

    def price(self, options: dict[str, Any]) -> tuple[float, float] | None:
        """Dollars for a token in and a token out, or None when unknown. Called after `prepare`."""
        return None

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make the request, streaming to `on_text` if given. A failure is a `ModelError`."""
        raise NotImplementedError
