"""What a rerun does with tools, people and paid functions: reuse the outcome, run again, or stop and ask."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NoReturn

from agentlab.agents.agent import Agent
from agentlab.agents.tools.tool import Tool, approved_call, approver_of, would_run
from agentlab.core.errors import UnsafeRerunError
from agentlab.core.fingerprint import CODE, MEMBER, Fingerprint, changes, member_parts
from agentlab.core.frame import Frame
from agentlab.core.interceptors import Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.step import Step
from agentlab.record.calls import Call
from agentlab.record.recorded_errors import rebuild_error
from agentlab.record.text import clip
from agentlab.record.writer import copy_outcome, shown_as_replayed, write
from agentlab.replay.cut_offs import pass_time, wait_to_be_cut
from agentlab.replay.earlier_runs import EarlierRuns, Match, ends_the_run, was_stopped
from agentlab.replay.experiments import HandsOff, deed_of, request_of
from agentlab.replay.members import with_replacements
from agentlab.replay.recorded_values import output_of
from agentlab.store.typed_values import NotRestorableError


def _unfinished(call: Call) -> bool:
    return call.was_cut_off or ends_the_run(call.error)


def _agent_of(call: Call) -> str | None:
    return next((each.name for each in call.lineage() if each.kind == "agent"), None)


class RecordedToolCalls:
    """`named` are the earlier calls that `outputs=` or `fresh=` name, with all that enclose them."""

    def __init__(self, runs: EarlierRuns, top: StepInterface, named: set[Call]) -> None:
        self._runs, self._top, self._named = runs, top, named
        self.calls = [
            call
            for call in runs.calls
            if call.kind in ("tool", "human") or call.marks.effect or call.marks.reports or call.is_tool
            if call.marks.effect or not (call.origin == "edited" or was_stopped(call))
        ]
        self.paid_functions = {
            call.name for call in self.calls if call.marks.reports and call.marks.fingerprint
        }
        self._indexed = set(self.calls)
        self._versions: dict[int, tuple[StepInterface, Fingerprint]] = {}
        self._by_deed: dict[Hashable, dict[Hashable, list[Call]]] = {}  # as each tool reads the arguments
        self.acting: set[Call] = set()  # the actions that this rerun has let run, while they are under way
        self.acted: set[str | None] = set()  # the agents whose actions it has run
        self.doubtful: dict[str, None] = {}  # undeclared tools that were reused after such an action

    @cached_property
    def _by_request(self) -> dict[Hashable, list[Call]]:
        """The earliest of each is last, where it is cheap to take."""
        found = defaultdict(list)
        for call in reversed(self.calls):
            found[request_of(call)].append(call)
        return found

    @cached_property
    def _inside(self) -> list[tuple[Step, Any]]:
        return list(with_replacements(self._top))

    @cached_property
    def _replacements(self) -> dict[int, Any]:
        return {id(step): around for step, around in self._inside}

    @cached_property
    def _steps(self) -> dict[str, list[StepInterface]]:
        found: dict[str, list[StepInterface]] = defaultdict(list)
        for step, _ in self._inside:
            if step.kind in ("tool", "function"):
                found[step.name].append(step)
                Fingerprint(step._code_(), only_fixed=True)  # what one assigns is no setting of the others
        return found

    @cached_property
    def _held(self) -> dict[tuple[str | None, str], list[StepInterface]]:
        """The tools by their agent's name and their own."""
        found: dict[tuple[str | None, str], list[StepInterface]] = defaultdict(list)
        for agent, _ in self._inside:
            for tool in agent.tools if isinstance(agent, Agent) else ():
                found[agent.name, tool.name].append(tool)
        return found

    @cached_property
    def _settings(self) -> dict[tuple[int, str, str | None], dict[str, str]]:
        """Of each recorded tool, the parts that were the same in all its calls. The others are its state."""
        found: dict[tuple[int, str, str | None], dict[str, str]] = {}
        for call in self.calls:
            if parts := call.marks.fingerprint:
                known = found.setdefault(_tool_of(call), parts)
                found[_tool_of(call)] = {
                    name: part for name, part in known.items() if parts.get(name) == part
                }
        return found

    def _version(self, step: StepInterface) -> Fingerprint:
        if id(step) not in self._versions:
            _ = self._steps  # they tell what is state
            self._versions[id(step)] = step, Fingerprint(step._code_())
        return self._versions[id(step)][1]

    def _changes(self, earlier: Call, step: StepInterface, frame: Frame | None = None) -> list[str]:
        """`frame` is that of the step's call, if it has begun."""
        if not (recorded := earlier.marks.fingerprint):  # an earlier release noted none
            return []
        around = frame.replacements if frame else self._replacements.get(id(step))
        return changes(recorded, _members_now(recorded, around)) or changes(
            self._settings[_tool_of(earlier)], self._version(step).parts
        )

    def _works_elsewhere(self, call: Call, earlier: Call, step: StepInterface) -> bool:
        """Whether the record is of another agent's namesake, such as the same method of another object."""
        owner = _agent_of(earlier)
        theirs = self._held.get((owner, step.name)) if owner != _agent_of(call) else None
        own = self._version(step).objects() if theirs else set()
        return bool(theirs) and all(self._version(each).objects() != own for each in theirs or ())

    def refuse_unknown(self, is_settled: Callable[[Call], bool], is_kept: Callable[[Call], bool]) -> None:
        """Before anything is spent, stop for the actions that the rerun could neither reuse nor repeat."""
        unknown: list[Call] = []
        for call in self._runs.pairings[0].calls:
            if call.marks.effect != "action" or call.origin == "edited" or is_settled(call):
                continue
            steps = self._steps.get(call.name, [])
            if steps and all(step.read_only for step in steps):
                continue
            if _unfinished(call):
                hidden = call.marks.server or any(
                    each.kind == "function" for each in list(call.lineage())[1:]
                )
                if was_stopped(call) and (steps or hidden):
                    unknown.append(call)
            elif steps and not is_kept(call) and all(self._changes(call, step) for step in steps):
                raise _changed(call, self._changes(call, steps[0]))
        if unknown:
            raise _unknown(unknown[0], [call.id for call in unknown])

    def take(self, call: Call, match: Match, step: StepInterface) -> Call | None:
        """The recorded call that asked the same: the one in its own place, else any that has an outcome."""
        request, taken = request_of(call), self._runs.taken
        own = [each for each in match.candidates if each in self._indexed and request_of(each) == request]
        others = self._by_request.get(request, [])
        while others and id(others[-1]) in taken:
            others.pop()
        spare = (
            each for each in reversed(others) if each.marks.effect or not (call.is_tool or _unfinished(each))
        )
        for found in itertools.chain(own, spare, self._spelled_otherwise(call, step)):
            if id(found) not in taken and not self._is_anothers(found, step, call.frame):
                taken.add(id(found))
                return found
        return None

    def _spelled_otherwise(self, call: Call, step: StepInterface) -> Iterator[Call]:
        """Recorded calls of which the tool got the same, as with 20.0 for 20 or a default written out."""
        if not call.is_tool:
            return
        if (key := (call.name, _schema_of(step))) not in self._by_deed:
            deeds = self._by_deed[key] = {}
            for each in reversed(self.calls):
                if each.name == call.name and each.marks.effect:
                    deeds.setdefault(deed_of(each, step), []).append(each)
        if self._by_deed[key]:
            found = self._by_deed[key].get(deed_of(call, step), [])
            while found and id(found[-1]) in self._runs.taken:
                found.pop()
            yield from reversed(found)

    def _is_anothers(self, earlier: Call, step: StepInterface, frame: Frame | None) -> bool:
        """Two tools may have one name. The record is the other's if that is still there as it was."""
        return bool(self._changes(earlier, step, frame)) and any(
            not self._changes(earlier, other) for other in self._steps.get(step.name, ())
        )

    async def use_tool(
        self, frame: Frame, match: Match, step: StepInterface, input: Any, proceed: Proceed
    ) -> Any:
        call, ask_again = frame.call, False
        while earlier := self.take(call, match, step):
            if not earlier.marks.effect:  # it was refused, or ended in another way before it began
                if not (match.redo or earlier in self._named) and _ends_as_before(earlier, step):
                    return await self._reuse(frame, earlier, None)
                await self._cut_again(frame, match, earlier)
                ask_again = True
                continue
            if not match.redo and await self._holds(frame, match, step, earlier):
                try:
                    output = self._output(call, earlier)
                except NotRestorableError as error:
                    if not step.read_only:
                        await self._stop(frame, _lost(earlier, _name_for(match, call), str(error)))
                else:
                    if isinstance(step, Tool) and (ask_again or earlier in self._named):
                        await approved_call(step, input)
                    if not self._named.isdisjoint(earlier.children[len(call.children) :]):
                        await self._stop(frame, _named_inside(earlier, _name_for(match, call)))
                    return await self._reuse_tool(frame, step, earlier, output)
            match.replaces = earlier
            break
        if would_run(step, input):
            write(call, origin="anew")
            if not step.read_only:
                self.acting.add(call)
        return await proceed()

    async def _holds(self, frame: Frame, match: Match, step: StepInterface, earlier: Call) -> bool:
        """Whether the recorded outcome stands. If not, the tool is read-only and can simply run again."""
        changed = [] if match.keep else self._changes(earlier, step, frame)
        if not (changed or match.keep) and self._works_elsewhere(frame.call, earlier, step):
            changed = [f"object is not that of {_agent_of(earlier)}'s"]
        if _unfinished(earlier):
            await self._cut_again(frame, match, earlier)
            if not step.read_only:
                await self._stop(frame, _unknown(earlier, [_name_for(match, frame.call)]))
            return False
        if step.read_only:
            return match.keep or not (changed or self.acted or self.acting or earlier in self._named)
        if changed:
            await self._stop(frame, _changed(earlier, changed))
        return True

    def _output(self, call: Call, earlier: Call) -> Any:
        try:
            return None if earlier.error else output_of(earlier)
        except NotRestorableError:
            if call.parent and call.parent.kind == "agent":  # which reads only its text
                return earlier.value
            raise

    async def _reuse_tool(self, frame: Frame, step: StepInterface, earlier: Call, output: Any) -> Any:
        call = frame.call
        if not step.read_only and _agent_of(call) in self.acted:
            self.doubtful[call.name] = None
        try:
            return await self._reuse(frame, earlier, output)
        finally:
            # It was kept, so it is this version's from now on.
            if call.marks.fingerprint and self._changes(earlier, step, frame):
                now = self._version(step).parts | _members_now(call.marks.fingerprint, frame.replacements)
                write(call, fingerprint={name: now[name] for name in call.marks.fingerprint if name in now})

    async def ask(self, frame: Frame, match: Match, step: StepInterface, proceed: Proceed) -> Any:
        """For a person, or a function that reported usage."""
        call = frame.call
        earlier = None if match.fresh else self.take(call, match, step)
        if earlier and earlier not in self._named and (call.kind == "human" or earlier.marks.reports):
            await self._cut_again(frame, match, earlier)
            if not _unfinished(earlier) and (match.keep or not self._changes(earlier, step, frame)):
                try:
                    output = self._output(call, earlier)
                except NotRestorableError:
                    pass  # asking again costs money, and nothing else
                else:
                    return await self._reuse(frame, earlier, output)
        write(call, origin="anew")
        return await proceed()

    async def _reuse(self, frame: Frame, earlier: Call, output: Any) -> Any:
        people = sum(each.seconds for each in earlier.walk() if each.kind == "human")
        with shown_as_replayed(frame.call, "reused"):
            await pass_time(frame, max(earlier.seconds - people, 0.0))
        copy_outcome(earlier, frame.call)
        self._runs.pass_on(earlier)
        if earlier.error:
            raise rebuild_error(earlier.error, earlier.original)
        return output

    async def _cut_again(self, frame: Frame, match: Match, earlier: Call) -> None:
        if (
            earlier is match.earlier
            and earlier.was_cut_off
            and not (was_stopped(earlier) or earlier in self._named)
        ):
            match.repeats_cut = earlier
            with shown_as_replayed(frame.call, "reused"):
                await wait_to_be_cut(frame, earlier, paid=True)
            match.repeats_cut = None

    async def _stop(self, frame: Frame, error: UnsafeRerunError) -> NoReturn:
        if hands_off := frame.interceptors and frame.interceptors.find(HandsOff):
            hands_off.block(frame, str(error))
        frame.run.end_after_requests(error)
        await frame.run.await_end(frame.call)

    def closed(self, call: Call, match: Match) -> None:
        if match.repeats_cut:
            copy_outcome(match.repeats_cut, call)
            self._runs.pass_on(match.repeats_cut)
        if match.replaces and call.marks.effect:
            self._runs.passed_on.add(id(match.replaces))
        if call in self.acting:
            self.acting.remove(call)
            if call.marks.effect:
                self.acted.add(_agent_of(call))


def _members_now(recorded: Iterable[str], replacements: Any) -> dict[str, str]:
    names = (part.removeprefix(MEMBER) for part in recorded if part.startswith(MEMBER))
    return member_parts(names, replacements)


def _schema_of(step: StepInterface) -> str:
    return str(step.schema) if isinstance(step, Tool) else ""


def _tool_of(call: Call) -> tuple[int, str, str | None]:
    return call.actor, call.name, (call.marks.fingerprint or {}).get(CODE)


def _ends_as_before(earlier: Call, step: StepInterface) -> bool:
    """For a call whose function never began: whether what prevented that is unchanged."""
    if earlier.was_cut_off or not earlier.error:
        return False
    if earlier.marks.injected in ("error", "outage"):
        settings = [each.settings for each in step._interceptors_]
        return bool(settings) and [each[0] for each in earlier.marks.draws or ()] in ([], settings)
    approver = approver_of(step) if isinstance(step, Tool) else None
    refused = earlier.error.startswith("RefusedError")
    return refused and approver is not None and earlier.marks.approver in (None, approver)


def _name_for(match: Match, call: Call) -> str:
    """What names this call in `fresh=`, whether the user goes on from the earlier run or from this one."""
    return call.id if match.earlier and match.earlier.id == call.id else call.name


def _unsafe(call: Call, names: list[str], ways: list[str], message: str) -> UnsafeRerunError:
    error = UnsafeRerunError(message)
    error._tool_, error._calls_, error._ways_ = call.name, names, ways
    return error


def _changed(call: Call, parts: list[str]) -> UnsafeRerunError:
    what = "its code" if CODE in parts else f"its {clip(', '.join(parts), 100)}"
    return _unsafe(
        call,
        [call.name],
        ["fresh", "keep"],
        f"The tool {call.name!r} has changed since its recorded call ({what}), and it may be an action. "
        f"fresh=[{call.name!r}] does it again, and keep=[{call.name!r}] takes the recorded result. "
        "If it changes nothing, declare it with read_only=True.",
    )


def _unknown(call: Call, names: list[str]) -> UnsafeRerunError:
    more = f", as {len(names) - 1} more may have" if len(names) > 1 else ""
    return _unsafe(
        call,
        names,
        ["fresh", "outputs"],
        f"{call.name}({clip(call.input, 80)}) was under way when it was cut off, and may have taken effect{more}. "
        f"Check that. Then fresh={names[:20]} does it again, and outputs={{{names[0]!r}: ...}} gives its result "
        "without running it. If it changes nothing, declare it with read_only=True.",
    )


def _lost(call: Call, name: str, kind: str) -> UnsafeRerunError:
    return _unsafe(
        call,
        [name],
        ["fresh", "outputs"],
        f"The result of the tool {call.name!r} holds a {kind}, which a saved run cannot give back. "
        f"fresh=[{name!r}] does it again, and outputs={{{name!r}: ...}} gives its result without running it.",
    )


def _named_inside(call: Call, name: str) -> UnsafeRerunError:
    return _unsafe(
        call,
        [name],
        ["fresh"],
        f"To change a call inside the tool {call.name!r}, the tool has to run again, and it may be an action. "
        f"fresh=[{name!r}] allows that. If it changes nothing, declare it with read_only=True.",
    )
