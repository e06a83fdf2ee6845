"""The fields of each stored object, under their names in files.

Renaming an attribute in the code changes no file. A field that is not listed here is passed over.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, get_args

from agentlab.record.calls import KINDS, MAX_DEPTH, STATUSES, Attempt, Call, Exchange, Items, Origin, Tally
from agentlab.record.files import StoredFile
from agentlab.record.marks import Marks
from agentlab.record.prompt import Prompt, prompt_of

T = TypeVar("T")


class Type:
    """How a value is written, and checked when it is read. `read` raises TypeError for a misfit.

    A value of one of the `plain` types is written as it is.
    """

    def __init__(
        self,
        read: Callable[[Any], Any],
        write: Callable[[Any], Any] | None = None,
        plain: tuple[type, ...] = (),
    ) -> None:
        self.read, self.write, self.plain = read, write, plain


def check_nesting(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            check_nesting(part, depth + 1)
    return value


def _exactly(*kinds: type) -> Type:
    """Any other value is written as the first kind: a user's timeout may be numpy's, and a model's flag 1."""

    def read(value: Any) -> Any:
        if type(value) not in kinds:
            raise TypeError
        return check_nesting(value)

    return Type(read, kinds[0], kinds)


def one_of(allowed: Any) -> Type:
    def read(value: Any) -> Any:
        if value not in allowed:
            raise TypeError
        return value

    return Type(read)


def list_of(part: Type) -> Type:
    write, plain = part.write, part.plain
    return Type(
        lambda values: list(map(part.read, _listed(values))),
        lambda values: [write(each) if write and type(each) not in plain else each for each in values],
    )


def _listed(values: Any) -> Sequence[Any]:
    if type(values) is not list:
        raise TypeError
    return values


TEXT, WHOLE, NUMBER, FLAG = _exactly(str), _exactly(int), _exactly(float, int), _exactly(bool)
LIST, MAPPING, ANY = _exactly(list), _exactly(dict), Type(check_nesting)


class Codec(Type, Generic[T]):
    """A dataclass as a JSON object. Fields at their default are left out.

    Each keyword is a name in files. Its value is the field's type, or (attribute, type) where the names differ.
    """

    def __init__(self, kind: type[T], /, **fields: Type | tuple[str, Type]) -> None:
        super().__init__(self.decode, self.encode)
        self._kind = kind
        self._fields = {
            name: each if isinstance(each, tuple) else (name, each) for name, each in fields.items()
        }
        self._defaults = defaults = {
            each.name: each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
            for each in dataclasses.fields(kind)  # type: ignore[arg-type]
        }
        self._written = [
            (name, own, defaults[own], type.write, type.plain) for name, (own, type) in self._fields.items()
        ]

    def encode(self, thing: T) -> dict[str, Any]:
        return {
            name: write(value) if write and type(value) not in plain else value
            for name, attribute, default, write, plain in self._written
            if (value := getattr(thing, attribute)) != default
        }

    def decode(self, saved: Any, **given: Any) -> T:
        if not isinstance(saved, dict):
            raise TypeError(f"a {self._kind.__name__.lower()} is of the wrong type")
        for name, value in saved.items():
            if name in self._fields:
                attribute, type = self._fields[name]
                try:
                    if value is not None or self._defaults[attribute] is not None:
                        given[attribute] = type.read(value)
                except TypeError as error:
                    raise TypeError(str(error) or f"{name} is of the wrong type") from None
        return self._kind(**given)


_PROMPT = Type(lambda value: value if isinstance(value, Prompt) else prompt_of(LIST.read(value)))
_TEXTS, _ROWS = list_of(TEXT), list_of(LIST)

FILE = Codec(StoredFile, name=TEXT, media_type=TEXT, digest=TEXT, content=TEXT, pdf_text=TEXT)
_ATTEMPT = Codec(
    Attempt, start=NUMBER, queued=NUMBER, seconds=NUMBER, http_status=WHOLE, error=TEXT,
    tokens_in=WHOLE, tokens_out=WHOLE, cost=NUMBER,
)  # fmt: skip
_EXCHANGE = Codec(
    Exchange, messages=_PROMPT, reply=TEXT, thinking=TEXT, truncated=FLAG, cached=FLAG, cache_entry=TEXT,
    settings=TEXT, options=TEXT, code=TEXT, tool_reply=MAPPING, error=TEXT, http_status=WHOLE, seconds=NUMBER,
    tokens_in=WHOLE, tokens_out=WHOLE, cost=NUMBER, model=TEXT, provider=TEXT, embeds=FLAG,
)  # fmt: skip
_TALLY = Codec(
    Tally,
    needed=WHOLE,
    timeout=_exactly(float, int, type(None)),
    wait=TEXT,
    layer=WHOLE,
    achieved=WHOLE,
    held=FLAG,
    decided_at=NUMBER,
)
_ITEMS = Codec(
    Items, labels=LIST, names=LIST, dtypes=_TEXTS, columns=_TEXTS, skipped=list_of(WHOLE), types=MAPPING,
    exact_levels=_TEXTS,
)  # fmt: skip
_MARKS = Codec(
    Marks, scripted=FLAG, reports=WHOLE, injected=TEXT, delay=NUMBER, draws=_ROWS,
    code=TEXT, effect=TEXT, fingerprint=MAPPING, approver=TEXT, server=TEXT, timeout=NUMBER, batch=WHOLE,
    chosen=_TEXTS, scores=MAPPING, threshold=NUMBER, nearest=_ROWS, handed_over=FLAG, by=TEXT,
    needs_all=FLAG, session=FLAG, present=_TEXTS, layers=_ROWS,
    quorums=_ROWS, limits=LIST, simulated=FLAG, from_version_1=FLAG, cut_off=NUMBER, stuck=FLAG,
    description=TEXT, route=TEXT, inlet=FLAG,
)  # fmt: skip
# The links between calls are positions in a file's list, which `saved_runs` adds.
CALL = Codec(
    Call, id=TEXT, name=TEXT, kind=one_of(KINDS), start=NUMBER, input=TEXT, status=one_of(STATUSES),
    seconds=NUMBER, queued=NUMBER, input_data=TEXT, output=TEXT, data=TEXT, error=TEXT, item=WHOLE, model=TEXT,
    exchanges=list_of(_EXCHANGE), attempts=list_of(_ATTEMPT), tokens_in=WHOLE, tokens_out=WHOLE, cost=NUMBER,
    origin=one_of(get_args(Origin)), tally=_TALLY, items=_ITEMS, facts=MAPPING, marks=_MARKS,
    files=list_of(FILE), exact_input=TEXT, exact_output=TEXT,
)  # fmt: skip
