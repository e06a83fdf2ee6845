"""What a model back end takes and gives."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from agentlab.core.errors import ModelError
from agentlab.core.fingerprint import is_ours
from agentlab.models.own_settings import noting_arguments, noting_state, settings_of
from agentlab.record.secrets import is_secret
from agentlab.record.text import is_deeper_than, to_text

Message = dict[str, Any]
OnText = Callable[[str], None]

PRICE_OPTIONS = ("input_cost_per_token", "output_cost_per_token")
DEEPEST_ARGUMENTS = 50


def public_url(url: str) -> str:
    """The address without the parts that can hold a key."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().rstrip("/")


def public_query(url: str) -> str:
    """The address's query without its credentials, in a fixed order."""
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    return urlencode(sorted((name, value) for name, value in pairs if not is_secret(name)))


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

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"The name of a ToolCall must be a string, not {type(self.name).__name__}.")
        if not isinstance(self.id, str):  # some servers number their calls
            object.__setattr__(self, "id", str(self.id or ""))
        if self.provider_fields is None:
            object.__setattr__(self, "provider_fields", {})
        if is_deeper_than(DEEPEST_ARGUMENTS, self.arguments):  # as text, a file keeps them whole
            object.__setattr__(self, "arguments", to_text(self.arguments))


@dataclass(slots=True)
class Request:
    """What a `Model` is asked.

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
    # Why this is no answer. It is raised only after the tokens, which were paid for, have been counted.
    _failure_: ModelError | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.text, self.tool_calls = self.text or "", list(self.tool_calls or ())  # SDKs give None for both
        self.thinking, self.truncated = to_text(self.thinking) if self.thinking else "", bool(self.truncated)
        self.provider_fields = self.provider_fields or {}
        if not isinstance(self.provider_fields, dict):
            raise TypeError("The provider_fields of a Reply must be a dict.")
        if not isinstance(self.text, str):
            raise TypeError(f"The text of a Reply must be a string, not {type(self.text).__name__}.")
        if self.tool_calls and not all(isinstance(call, ToolCall) for call in self.tool_calls):
            raise TypeError("The tool_calls of a Reply must be a list of ToolCall(name, arguments, id).")
        if self.tokens_in is self.tokens_out is self.cost is None:
            return
        for name in ("tokens_in", "tokens_out", "cost"):
            if (amount := getattr(self, name)) is not None:
                if not (isinstance(amount, Real) and 0 <= float(amount) < math.inf):
                    raise ValueError(f"Reply({name}=) must be a number of zero or more, not {amount!r}.")
                setattr(self, name, float(amount) if name == "cost" else int(float(amount)))


def known_amounts(recorded: Any) -> dict[str, Any]:
    """The tokens and cost of a recording, for its `Reply`. A count such as -1 says that it is unknown."""
    amounts = {}
    for name in ("tokens_in", "tokens_out", "cost"):
        if (amount := getattr(recorded, name)) is not None and 0 <= amount < 1e300:
            amounts[name] = amount
    return amounts


class Model:
    """The base class for a model of your own: set `name`, and write `complete`.

    agentlab adds the cache, retries, limits, budgets and the record. These are optional:

    - `options`: a dict of default model options, under those of each request.
    - `slots`: how many requests it can serve at once.
    - `scripted`: True for a fake, whose replies are then shown as scripted and never cached.
    - the methods `identity`, `prepare` and `price`.

    >>> class Shout(Model):
    ...     name = "shout"
    ...
    ...     async def complete(self, request, on_text):
    ...         return Reply(request.messages[-1]["content"].upper())
    >>> Agent("crier", model=Shout()).run("hello").output
    'HELLO'
    """

    name: str
    options: Mapping[str, Any] = {}
    slots: int | None = None
    scripted = False
    _over_http_ = _finds_settings_ = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for method, arguments in {"complete": ("self", "request", "on_text"), "prepare": ("self",)}.items():
            function = vars(cls).get(method)
            if inspect.isfunction(function) and not _is_coroutine_of(function, arguments):
                raise TypeError(
                    f"Write {cls.__name__}.{method} as `async def {method}({', '.join(arguments)})`, without "
                    "`yield`. Inside it, call a blocking client with `await asyncio.to_thread(...)`."
                )
        # A user's `identity` says all that counts, and so does that of a built-in model.
        cls._finds_settings_ = not is_ours(cls) and is_ours(cls.identity)
        if cls._finds_settings_:
            for method in ("complete", "prepare"):
                if inspect.isfunction(function := inspect.getattr_static(cls, method)):
                    setattr(cls, method, noting_state(function))
            if "__init__" in vars(cls):
                cls.__init__ = noting_arguments(cls.__init__)  # type: ignore[method-assign]

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one request. To have it tried again, raise `ModelError(message, retryable=True)`.

        A `ConnectionError` or a `TimeoutError` is tried again too, and so is an SDK's exception whose
        `status_code` is that of a passing fault. Any other exception fails the call as it is.

        request: the `Request` to answer.
        on_text: None if nobody is watching. Otherwise you may call it, from any thread, with each new piece
            of the text.

        >>> async def complete(self, request, on_text):
        ...     return Reply(await my_client.chat(request.messages, **request.options))
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs the method `async def complete(self, request, on_text)`."
        )

    def identity(self) -> dict[str, Any]:
        """What tells this model's replies from another's in the cache and in reruns.

        Without this method, that is its name, its code and its settings: the arguments that it was made with, and
        what you have changed on it since. Write it to add what agentlab cannot see, such as a file's version, or to
        leave out what changes no reply. It is written to the cache, so it must hold no key.

        >>> def identity(self):
        ...     return {"model": self.name, "adapter": self.adapter}
        """
        return {"model": self.name}

    async def prepare(self) -> None:
        """Load what is needed. It is awaited before each live request, and no timeout runs meanwhile.

        >>> async def prepare(self):
        ...     self.engine = self.engine or await asyncio.to_thread(load_engine)
        """

    def price(self, options: dict[str, Any]) -> tuple[float, float] | None:
        """Dollars for one token in and one token out, or None when unknown.

        options: the model options of the request.

        >>> def price(self, options):
        ...     return 0.15e-6, 0.60e-6
        """
        return None

    def _fingerprint_(self) -> Any:
        """What stands for it where it is a setting of another model."""
        return identity_of(self), self.options, getattr(self, "replies", None) if self.scripted else None

    def _settings_(self) -> Any:
        """What stands for it in a tool that calls its agent. Its counters and logs are no part of that."""
        return identity_of(self), self.options

    async def _ready_(self, request: Request) -> None:
        """Wait until it can start on this request. Called with a slot in hand; no timeout runs meanwhile."""


def identity_of(model: Model) -> dict[str, Any]:
    """Its identity, with a digest of its settings if it is a user's own and has any."""
    settings = settings_of(model) if model._finds_settings_ else None
    return model.identity() | ({"settings": settings} if settings else {})


def _is_coroutine_of(function: Callable[..., Any], arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
