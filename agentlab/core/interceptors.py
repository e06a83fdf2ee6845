"""The one way to stand in for a call or to alter it. `replay` has the interceptors themselves."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from agentlab.core.clock import Clock
from agentlab.core.interface import StepInterface
from agentlab.record.calls import Call, Tally

T = TypeVar("T")
Proceed: TypeAlias = Callable[[], Awaitable[Any]]


class Interceptor:
    """Override what you need. It sees the call that it was added to, and all calls below that."""

    repeats: str | None = None  # the id of the run that it stands in for, which a history lists as the parent

    def opened(self, call: Call) -> None:
        """The call has entered the record. Calls are opened in the order of the structure."""

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        """Give the call's output or raise its error. `await proceed()` lets it run."""
        return await proceed()

    def stand_in(self, call: Call, step: StepInterface, input: Any) -> Awaitable[Any] | None:
        """Something to await in place of the step's `execute`, inside every `around_call`. None lets it run."""
        return None

    async def around_request(self, call: Call, asking: Any, proceed: Proceed) -> Any:
        """Give the `Outcome` of a model request. `asking` and `Outcome` are those of `models/client.py`."""
        return await proceed()

    async def before_calls(self, call: Call) -> None:
        """The call is about to start others."""

    def clock_for(self, call: Call, *, own_tasks: bool) -> Clock | None:
        """A clock for the calls that this one starts side by side: as timed members, or in its own tasks."""
        return None

    def quorum_rule(self, call: Call, rule: Tally, members: Sequence[StepInterface]) -> Tally:
        """The rule by which the call's quorum is to be judged."""
        return rule

    def for_started_run(self, call: Call) -> "Interceptor | None":
        """One for a run of its own, which the call begins with `start`."""
        return None

    def closed(self, call: Call) -> None:
        """The call has ended, however it did, and so have all below it."""


class Interceptors:
    """A chain, in which the one that was added last is asked first. Each hook lists only those that override it."""

    def __init__(self, chain: Iterable[Interceptor]) -> None:
        self.chain = tuple(chain)
        self.opened: list[Any] = []
        self.around_call: list[Any] = []
        self.stand_in: list[Any] = []
        self.around_request: list[Any] = []
        self.before_calls: list[Any] = []
        self.clock_for: list[Any] = []
        self.quorum_rule: list[Any] = []
        self.closed: list[Any] = []
        for each in self.chain:
            kind: type = type(each)
            for hook in _overridden_by(kind):
                getattr(self, hook).append(getattr(each, hook))

    def find(self, kind: type[T]) -> T | None:
        return next((each for each in self.chain if isinstance(each, kind)), None)


@functools.lru_cache(maxsize=256)  # a table's rerun makes a chain for each row
def _overridden_by(kind: type) -> list[str]:
    hooks = (name for name in vars(Interceptors(())) if name != "chain")
    return [hook for hook in hooks if getattr(kind, hook) is not getattr(Interceptor, hook)]


def through(hooks: Sequence[Callable[..., Awaitable[Any]]], last: Proceed, *arguments: Any) -> Awaitable[Any]:
    """Call `last` inside the hooks, of which the first is the outermost."""
    for hook in reversed(hooks):
        last = functools.partial(hook, *arguments, last)
    return last()
