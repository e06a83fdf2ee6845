"""What a model back end takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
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

    name: the tool's name.
    arguments: a dict, or the JSON text as a model wrote it.
    id: the provider's name for this call, under which the tool's result goes back.
    provider_fields: further keys of this call that the provider needs back, such as a signature.

    >>> Scripted(ToolCall("add", {"a": 1, "b": 2}), "It is 3.")  # calls `add`, then answers
    """

    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    id: str = ""
    provider_fields: dict[str, Any] = field(default_factory=dict, repr=False, compare=False, kw_only=True)


@dataclass(slots=True)
class Request:
    """What a `Model` is asked. Read it, but do not change it: a retry gets the same one.

    messages: dicts in the OpenAI chat format. Content is text, or with images a list of parts.
    options: the model options, such as `temperature`.
    tools: the tools on offer, in the OpenAI format.
    schema: the JSON schema that the reply should follow. A model may ignore it: the prompt states it too.
    narrow_schema: a schema with fewer choices, which a weak model can enforce in its place.

    >>> Request([{"role": "user", "content": "Hello"}], {"temperature": 0})
    """

    messages: list[Message]
    options: dict[str, Any] = field(default_factory=dict)
    tools: list[dict[str, Any]] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    # It follows from the messages, so it is no part of the cache's key.
    narrow_schema: dict[str, Any] | None = field(default=None, kw_only=True)


@dataclass(slots=True)
class Reply:
    """What a `Model` answers. Leave out what you do not know.

    text: the answer.
    tool_calls: a `ToolCall` for each tool to run.
    thinking: the model's reasoning, which is shown apart from the answer.
    truncated: whether the reply was cut at the token limit.
    filtered: whether a content filter stopped it, which makes the call fail.
    tokens_in, tokens_out: the token counts, for `.usage` and budgets.
    cost: in dollars. Without it, the cost follows from the token counts and the model's price.
    provider_fields: further keys of the assistant's message that the provider needs back after a tool call.

    >>> Reply("Paris", tokens_in=12, tokens_out=2)
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking: str = ""
    truncated: bool = False
    filtered: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    provider_fields: dict[str, Any] = field(default_factory=dict, repr=False)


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
