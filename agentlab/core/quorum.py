"""k of n: running members at once and judging whether enough of them succeeded."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.core.adjusting import adjustable
from agentlab.core.checks import check_amount, count_needed
from agentlab.core.errors import QuorumError
from agentlab.core.frame import current_frame
from agentlab.core.generics import Out, Subscriptable
from agentlab.core.member import TimedGroup, run_members
from agentlab.core.result import Result, derive
from agentlab.core.settings import snapshot
from agentlab.core.step import Step, StepLike, as_steps
from agentlab.core.structure import Structure
from agentlab.record.calls import FAILURES, Call, Tally
from agentlab.record.text import clip, describe, to_text
from agentlab.record.writer import write

_LISTED_FAILURES = 20


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one member of a quorum ended: `status` is "ok", "failed", "timeout" or "cancelled"."""

    name: str
    status: str
    value: Any
    error: BaseException | None
    seconds: float


class QuorumResult(Subscriptable[Out]):
    """What a quorum's members gave, in the order in which they were declared.

    `.succeeded` are the values and `.failed` the exceptions; `.outcomes` has each member's name, status,
    value or error, and seconds. A member cancelled because the quorum was already decided is in neither list.

    outcomes: how each member ended. Patterns make these; you only read them.
    input: what the members were given.
    question: what the whole pattern was asked.

    >>> MoA(proposers, aggregator=lambda quorum: max(quorum.succeeded, key=len))
    """

    _is_data_ = True  # so that a function gets its own copy

    def __init__(self, outcomes: Iterable[Outcome], input: Any = None, question: Any = None) -> None:
        self.outcomes = list(outcomes)
        self.input = input
        self.question = question_of(input) if question is None else question

    @property
    def succeeded(self) -> list[Out]:
        return [outcome.value for outcome in self.outcomes if outcome.status == "ok"]

    @property
    def failed(self) -> list[Any]:
        return [outcome.error for outcome in self.outcomes if outcome.status in FAILURES]

    def __str__(self) -> str:
        return format_references(self)

    _snapshot_ = __str__

    def __repr__(self) -> str:
        return f"QuorumResult(succeeded={self.succeeded!r}, failed={self.failed!r})"


class Directed(dict[str, Any]):
    """A layer's result with its directive. Equal to the plain dict, but it knows the question."""

    question: Any = None


def question_of(input: Any) -> Any:
    return input.question if isinstance(input, QuorumResult | Directed) else input


def format_references(quorum: QuorumResult) -> str:
    """The successful answers as lines such as `1. [Researcher] text`, numbered without gaps.

    quorum: what an aggregator is given.

    >>> MoA(proposers, aggregator=lambda quorum: f"The panel said:\\n{format_references(quorum)}")
    """
    answers = [outcome for outcome in quorum.outcomes if outcome.status == "ok"]
    return "\n".join(f"{n}. [{each.name}] {to_text(each.value)}" for n, each in enumerate(answers, 1))


def quorum_error(summary: str, failures: Sequence[tuple[str, BaseException]], remedy: str) -> QuorumError:
    lines = [f"  {name}: {clip(describe(error), 500)}" for name, error in failures[:_LISTED_FAILURES]]
    if len(failures) > _LISTED_FAILURES:
        lines.append(f"  and {len(failures) - _LISTED_FAILURES} more")
    return QuorumError("\n".join([summary, *lines, remedy]))


class ConfiguredTimeout(float):
    """A layer's default timeout, which `configure(timeout=...)` replaces."""


def check_rule(min_success: float, members: int, timeout: float | None, wait: str) -> int:
    """Gives the number of members that are needed."""
    needed = count_needed(min_success, members)
    if needed > members:
        raise ValueError(
            f"min_success is {needed}, but there are only {members} members. Lower it or add members."
        )
    check_amount("timeout", timeout)
    if wait not in ("all", "quorum"):
        raise ValueError(f'wait must be "all" or "quorum", not {wait!r}.')
    return needed


@adjustable
class Quorum(Step):
    """Gives a `QuorumResult` if `needed` members succeed. As a "group" it is a part of a pattern."""

    def __init__(
        self,
        members: Iterable[StepLike],
        needed: float,
        timeout: float | None = None,
        wait: str = "all",
        *,
        name: str,
        description: str | None = None,
        kind: str = "pattern",
        layer: int | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        self.members = as_steps(members, f"The list of members of {name}")
        self.needed = check_rule(needed, len(self.members), timeout, wait)
        self.timeout, self.wait, self.kind, self.layer = timeout, wait, kind, layer

    def _with_changes_(self, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        return arguments | {
            "needed" if name in ("k", "min_success") else name: changes[name] for name in changes
        }

    def _tally(self, configured: float | None) -> Tally:
        timeout = configured if isinstance(self.timeout, ConfiguredTimeout) else self.timeout
        limited = timeout is not None and timeout != math.inf
        return Tally(self.needed, float(timeout) if timeout and limited else None, self.wait, self.layer)

    def rule(self) -> Tally:
        """What it will ask of its members in the run that is under way."""
        return self._tally(current_frame().run.settings.timeout)

    def describe_plan(self, call: Call) -> None:
        write(call, tally=self._tally(snapshot().timeout))

    def structure(self) -> Structure:
        return Structure.parallel(*self.members)

    async def gather(self, input: Any) -> list[Result]:
        """Every member's result, or a QuorumError."""
        frame = current_frame()
        tally = self.rule()
        for hook in frame.interceptors.quorum_rule if frame.interceptors else ():
            tally = hook(frame.call, tally, self.members)
        write(frame.call, tally=tally)
        frame.run.had_quorum = True
        failed = 0

        def enough(result: Result) -> bool:
            nonlocal failed
            if result.ok:
                tally.achieved += 1
            else:
                failed += 1
            if (
                tally.decided_at is None
                and tally.verdict(tally.achieved, failed, len(self.members)) is not None
            ):
                tally.decided_at = frame.run.now()
            return tally.wait == "quorum" and tally.decided_at is not None

        group = TimedGroup((self.needed, tally.timeout, self.wait, self.members), self.needed)
        jobs = [(member, input) for member in self.members]
        results = await run_members(jobs, timeout=tally.timeout, group=group, enough=enough)
        results = [each for each in results if each.record.origin != "left_out"]
        tally.held = bool(tally.verdict(tally.achieved, failed, len(self.members)))
        if not tally.held:
            parent = frame.call.parent
            where = f"{parent.name}, {self.name}" if parent and self.kind == "group" else self.name
            raise quorum_error(
                f"{where}: {tally.achieved} of {len(results)} succeeded, and {tally.needed} needed to.",
                [(each.name, each.error) for each in results if each.record.status in FAILURES],
                "Mend these failures, lower the quorum or raise the timeout.",
            )
        return results

    async def execute(self, input: Any) -> Any:
        results = await self.gather(input)
        outcomes = [
            Outcome(each.name, each.record.status, each.output, each.error, each.seconds) for each in results
        ]
        return derive(QuorumResult(outcomes, input), *[each for each in results if each.ok])
