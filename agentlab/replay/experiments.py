"""Interceptors for experiments, which must leave the world alone."""

import asyncio
import json
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from agentlab.agents.tools.tool import Tool, approved_call, arguments_received, run_approved, would_run
from agentlab.core.errors import RunEndingError
from agentlab.core.fingerprint import Fingerprint, changes
from agentlab.core.frame import Frame, current_frame, identity_of, own_copy
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.member import members_around
from agentlab.core.result import unwrap
from agentlab.record.calls import Call, Tally
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.text import capture, clip, describe
from agentlab.record.writer import write


def request_of(call: Call) -> Hashable:
    """Equal for calls that ask the same, whoever asks. A model may write its arguments in any order."""
    arguments = call.input
    if call.kind == "tool" and call.input_data:
        arguments = json.dumps(json.loads(call.input_data), sort_keys=True)
    is_text = call.kind == "function" and call.input_data is None  # "1" is not 1
    return call.name, call.kind == "human", call.marks.server, arguments, is_text


def deed_of(call: Call, tool: StepInterface) -> Hashable:
    """Equal for calls of which this tool would get the same, however the model spelled the arguments."""
    given = call.input_value if call.kind == "tool" else {"input": call.input_value}
    text, data, _ = capture(arguments_received(tool, given))
    if data is not None:
        text = json.dumps(json.loads(data, parse_float=_whole_if_it_is), sort_keys=True)
    return call.name, call.marks.server, text


def _whole_if_it_is(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value


class BlockedError(RunEndingError):
    """A trial ended where it would have started an action or asked a person. It ends that trial alone."""


class HandsOff(Interceptor):
    """Ends a trial before an action or a question that no record answers. The trial must be a member."""

    def __init__(self, preface: str = "") -> None:
        self._top: Call | None = None
        self._preface = preface

    def for_started_run(self, call: Call) -> Interceptor:
        return HandsOff()

    def opened(self, call: Call) -> None:
        self._top = self._top or call

    def stand_in(self, call: Call, step: StepInterface, input: Any) -> None:
        if call.kind == "human":
            self.block(current_frame(), f"It would have to ask {call.name!r}. Put a function in their place.")
        if call.is_tool and not step.read_only and would_run(step, input):
            self.block(
                current_frame(),
                f"It would have to run {call.name}({clip(call.input, 80)}), which may be an action. "
                "If that tool changes nothing, declare it with read_only=True.",
            )

    def block(self, frame: Frame, reason: str) -> NoReturn:
        trial = next(member for member in members_around(frame) if member.call is self._top)
        trial.cut("failed", BlockedError(self._preface + reason))
        raise asyncio.CancelledError


def seat_names(names: Sequence[str]) -> list[str]:
    """The members of one quorum. Of namesakes, the later is `name#2`."""
    return [f"{name}#{n + 1}" if (n := names[:at].count(name)) else name for at, name in enumerate(names)]


class LeaveOut(Interceptor):
    """Every quorum goes without its member of this seat name. Three of three become two of two."""

    def __init__(self, seat: str) -> None:
        self._seat = seat
        self._positions: dict[Call, int] = {}

    def quorum_rule(self, call: Call, rule: Tally, members: Sequence[StepInterface]) -> Tally:
        seats = seat_names([member.name for member in members])
        if self._seat not in seats:
            return rule
        self._positions[call] = seats.index(self._seat)
        return replace(rule, needed=max(min(rule.needed, len(members) - 1), 1))

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        parent = call.parent
        if parent in self._positions and parent and parent.children[self._positions[parent]] is call:
            write(call, origin="left_out")
            next(members_around(current_frame())).cut("cancelled", None)
            raise asyncio.CancelledError
        return await proceed()


@dataclass(slots=True)
class _Done:
    version: dict[str, str]
    task: "asyncio.Task[None] | None" = None  # while it is under way
    seconds: float = 0.0
    ended: bool = False
    output: Any = None
    error: Exception | None = None


class ActOnce(Interceptor):
    """For a simulation: an action runs in the first trial that asks for it. The others get its outcome and time."""

    def __init__(self) -> None:
        self._done: dict[Hashable, list[_Done]] = {}  # by the deed, for each tool of that name
        self._versions: dict[int, tuple[Any, dict[str, str]]] = {}
        self.under_way = 0

    def stand_in(self, call: Call, step: StepInterface, input: Any) -> Awaitable[Any] | None:
        if (
            call.kind in ("tool", "function")
            and not step.read_only
            and call.is_tool
            and would_run(step, input)
        ):
            return self._once(current_frame(), step, input)
        return None

    def forget_tasks(self) -> None:
        """At the end of a trial. An action that is still under way then would never end."""
        for namesakes in self._done.values() if self.under_way else ():
            for done in namesakes:
                done.task = None
        self.under_way = 0

    async def _once(self, frame: Frame, step: StepInterface, input: Any) -> Any:
        approved = await approved_call(step, input) if isinstance(step, Tool) else None
        code = step._code_()
        if (key := identity_of(code)) not in self._versions:
            self._versions[key] = code, Fingerprint(code).parts
        version, namesakes = self._versions[key][1], self._done.setdefault(deed_of(frame.call, step), [])
        if (done := next((each for each in namesakes if not changes(each.version, version)), None)) is None:
            namesakes.append(done := _Done(version))
            work = (
                run_approved(step, approved)
                if isinstance(step, Tool) and approved
                else frame.execute(step, input)
            )
            # In a task of its own, so that its outcome is known even if this trial cuts it off.
            done.task = asyncio.create_task(self._act(frame, done, work))
            self.under_way += 1
        if done.task:
            await asyncio.shield(done.task)
        else:
            write(frame.call, origin="sampled")
            await asyncio.sleep(done.seconds)
        if not done.ended:
            write(frame.call, cut_off=done.seconds)
            await frame.run.loop.create_future()
        if done.error:
            raise rebuild_error(describe(done.error), done.error)
        return own_copy(done.output)

    async def _act(self, frame: Frame, done: _Done, work: Awaitable[Any]) -> None:
        began = frame.run.loop.time()
        try:
            done.output, done.ended = unwrap(await work)[0], True
        except RunEndingError:
            raise
        except Exception as error:
            done.error, done.ended = error, True
        finally:
            if done.task:
                done.task, done.seconds = None, frame.run.loop.time() - began
                self.under_way -= 1
