"""`pattern.replace`: a copy of the pattern with another member.

What holds the member is built again, so that it is what the user would have written. What a user's own code
calls cannot be reached that way. So each copy carries its replacements, which apply as those calls begin.
"""

import copy
import difflib
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.agents.tools.tool import Tool, ToolSet
from agentlab.agents.tools.toolbox import as_tool
from agentlab.core.adjusting import arguments_of, is_adjustable, rebuild
from agentlab.core.errors import EditError
from agentlab.core.fingerprint import Fingerprint, digest_of, is_ours
from agentlab.core.functions import function_name
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.step import Chain, Step, as_step, is_step
from agentlab.record.calls import Call
from agentlab.record.text import clip
from agentlab.replay.members import Reach, held_by, is_part, settings_of, steps_inside, with_members

_OF_ANY_STEP = ("description", "read_only")
_OF_A_TOOL = {*_OF_ANY_STEP, "approve"}


def replace_in(
    tops: Sequence[Step], name: Any, step: Any, changes: Mapping[str, Any], others: Sequence[str] = ()
) -> list[Step]:
    """Copies of `tops` with the replacement. `others` are further names that the caller knows."""
    name = name.name if isinstance(name, Step) else name
    if not isinstance(name, str):
        raise TypeError(
            f'replace() takes the name of a member first, as in replace("critic", ...), not {name!r}.'
        )
    if step is None and not changes:
        raise TypeError(
            f"replace({name!r}) needs the step to put there, or settings such as instructions= or model=."
        )
    if not (step is None or is_step(step) or callable(step) or hasattr(step, "invoke")):
        raise TypeError(
            f"replace() takes a step or a function in place of {name!r}, not {clip(repr(step), 60)}. "
            "Give a setting by its keyword, as in instructions=... or model=..."
        )
    replacement = _Replacement(name, step, changes)
    reach = Reach(tops)
    matches = [each for each in reach.members if replacement.matches(each)]
    names = [*others, *(each.name for each in reach.members)]
    may_be_served = reach.has_server and changes.keys() <= _OF_A_TOOL
    if not (matches or reach.is_open or may_be_served):
        raise ValueError(no_such_member(name, names))
    replacement.must_be_met = (
        reach.is_open
    )  # a server's tools are known only in a run that comes to its agent
    copies = []
    for top in tops:
        outer = top._replacements_ or Replacements()
        made = replacement.applied_to(top, Replacements())
        made = _carrying(made, (made._replacements_ or outer).and_then(replacement)) if made is top else made
        if not matches and name not in reach.words and len(tops) == 1:
            vars(made)["_replacements_"] = made._replacements_.awaiting(replacement, names)
        copies.append(made)
    for match in matches:  # so that a bad setting is refused now
        replacement.applied_to(match, tops[0]._replacements_ or Replacements())
    replacement.is_being_made = False
    return copies


def no_such_member(name: str, names: Sequence[str]) -> str:
    known = list(dict.fromkeys(names))
    folded = {each.casefold(): each for each in known}
    near = [folded[each] for each in difflib.get_close_matches(name.casefold(), folded, n=3)]
    remedy = (
        f"Did you mean {' or '.join(map(repr, near))}?"
        if near
        else f"The names are: {clip(', '.join(known), 300)}."
    )
    return f"No step is named {name!r}. {remedy}"


def named(top: Step, name: str) -> list[Step]:
    """The steps that `top.replace(name, ...)` would change, as far as they can be found without a run."""
    return [each for each in Reach([top]).members if _has_name(each, name)]


def _has_name(step: Step, name: str) -> bool:
    """A pattern that was given no name goes by its class, in either case."""
    is_unnamed = step.name == type(step).__name__ and step.kind == "pattern"
    return not is_part(step) and (step.name == name or (is_unnamed and step.name.lower() == name))


class _Swapped(dict[tuple[int, int], tuple[Any, Step, Step]]):
    """For one run. It holds both objects of each key, so that their ids stay their own."""


@dataclass(frozen=True, eq=False)
class Replacements(Interceptor):
    """Those that a step has been through, and those of them that apply to what it calls.

    `awaited` are the ones whose name only a run can show to be right, each with the names that are known.
    """

    done: "tuple[_Replacement, ...]" = ()
    in_force: "tuple[_Replacement, ...]" = ()
    awaited: "tuple[tuple[_Replacement, Sequence[str]], ...]" = ()

    def and_then(self, later: "_Replacement") -> "Replacements":
        return Replacements((*self.done, later), (*self.in_force, later), self.awaited)

    def awaiting(self, replacement: "_Replacement", names: Sequence[str]) -> "Replacements":
        return Replacements(self.done, self.in_force, (*self.awaited, (replacement, names)))

    def in_place_of(self, step: Any, state: Callable[[type], Any] | None = None) -> Any:
        """The step to call instead. `state` is that of the run, if there is one."""
        own = step._replacements_
        if not self.in_force or (own and self.in_force[-1] in own.done) or is_part(step):
            return step
        known, key = state(_Swapped) if state else {}, (id(self), id(step))
        if key not in known:
            swapped, outer = step, Replacements()
            for replacement in self.in_force:
                try:
                    swapped = replacement.applied_to(swapped, outer)
                except (
                    TypeError,
                    ValueError,
                ) as error:  # as the call's own failure, a quorum would swallow it
                    raise EditError(f"replace({replacement.name!r}, ...) does not fit. {error}") from None
                outer = outer.and_then(replacement)
            known[key] = self, step, swapped
        return known[key][2]

    def version_of(self, name: str) -> str:
        """What has been done to the steps that run under this name. Empty if nothing has."""
        return " ".join(each.version for each in self.in_force if each.concerns(name))

    def handed_to(self, step: Step) -> Step:
        """For a link whose chain is opened up into a longer one."""
        return step if step._replacements_ else _carrying(step, self)

    async def around_call(self, call: Call, step: StepInterface, input: Any, proceed: Proceed) -> Any:
        output = await proceed()
        for replacement, names in self.awaited if step._replacements_ is self else ():
            if not replacement.was_met:
                complaint = no_such_member(replacement.name, [*names, *(each.name for each in call.walk())])
                if call.parent is None and replacement.must_be_met:
                    raise EditError(f"replace() changed nothing in this run. {complaint}")
                # One row of a table need not come to a member that another does.
                warnings.warn(f"replace() has changed nothing so far. {complaint}", stacklevel=1)
        return output


class _Replacement:
    def __init__(self, name: str, step: Any, changes: Mapping[str, Any]) -> None:
        self.name, self._step = name, step
        # Each step of that name gets them, and an iterator such as `zip(...)` would serve only the first.
        self._changes = {key: list(new) if isinstance(new, Iterator) else new for key, new in changes.items()}
        new = as_step(step) if is_step(step) or callable(step) else None
        self._new_name = new.name if new else None
        code = Fingerprint(new._code_(), only_fixed=True).parts if new else None
        self.version = digest_of(step, code, *({key: self._changes[key]} for key in sorted(changes)))
        self.was_met = self.must_be_met = False
        self.is_being_made = True
        # So that a member which a pattern holds, and a function calls too, stays one node of the graph.
        self._made: list[tuple[Step, tuple[_Replacement, ...], Step]] = []
        self._called: dict[int, tuple[Step | None, list[Step]]] = {}

    def concerns(self, name: str) -> bool:
        """Whether a call of this name is of the member, or of the step in its place."""
        return self.name in (name, name.lower()) or name == self._new_name

    def matches(self, step: Step) -> bool:
        if not _has_name(step, self.name):
            return False
        # Settings are for the member, where a router or a wrapper has taken its name.
        inner = (each for each in held_by(step) if each is not step)
        is_wrapper = step.kind == "pattern" and any(_has_name(each, self.name) for each in inner)
        return self._step is not None or not is_wrapper

    def _called_by(self, step: Step) -> list[Step]:
        """The matches that its own code reaches."""
        known, found = self._called.get(id(step), (None, []))
        if known is not step:
            found = [each for each in steps_inside(step._code_()) if self.matches(each)]
            if self.is_being_made:
                self._called[id(step)] = step, found
        return found

    def applied_to(self, step: Step, outer: Replacements, copies: dict[int, Step] | None = None) -> Step:
        """`outer` are the earlier replacements around the step. It is given back if nothing in it changes."""
        copies = {} if copies is None else copies
        own = step._replacements_
        if id(step) in copies:
            return copies[id(step)]
        if own and self in own.done:
            return step
        if not any(
            each._replacements_ or self.matches(each) or self._called_by(each) for each in held_by(step)
        ):
            return step
        earlier = own or Replacements(outer.done, outer.in_force)
        if not self.matches(step):
            return self._rebuilt(step, earlier, {}, copies)
        self.was_met = True
        for original, done, made in self._made:
            if original is step and done == earlier.done:
                return made
        if self._step is None:
            made = self._rebuilt(step, earlier, self._changes, copies)
        else:
            made = copies[id(step)] = self._newcomer(step, earlier)
        if self.is_being_made:
            self._made.append((step, earlier.done, made))
        return made

    def _newcomer(self, old: Step, earlier: Replacements) -> Step:
        """No replacement so far applies inside it, so it may be a wrapper of the old member."""
        new = _as_step_for(self._step, old)
        if self._changes:
            (new,) = replace_in([new], new.name, None, self._changes)
        own = new._replacements_ or Replacements()
        return _carrying(new, Replacements((*earlier.done, *own.done, self), own.in_force, own.awaited))

    def _rebuilt(
        self, step: Step, earlier: Replacements, changes: Mapping[str, Any], copies: dict[int, Step]
    ) -> Step:
        twin = copies[id(step)] = copy.copy(step)  # known before its members, since handoffs may lead back
        vars(twin)["_replacements_"] = earlier.and_then(self)

        def change(thing: Any) -> Any:
            return self.applied_to(thing, earlier, copies) if isinstance(thing, Step) else thing

        before = settings_of(step)
        after = with_members(before, change)
        if after is before and not changes:
            _share_state(twin, step)
        elif is_adjustable(step):
            if isinstance(step, Chain):
                after = {**after, "steps": _with_new_names(before["steps"], after["steps"])}
            rebuild(twin, after, changes)
        else:
            _set_attributes(twin, after, changes)
        if called := self._called_by(step):
            code = functools.partial(_calling, step._code_(), tuple(map(change, called)))
            vars(twin)["_code_"] = functools.partial(_as_it_is, code)
        return twin


def _calling(function: Any, members: tuple[Step, ...]) -> None:
    """Never runs. Its fingerprint tells a rerun that a tool or a paid function now calls other members."""


def _as_it_is(value: Any) -> Any:
    return value


def _carrying(step: Step, replacements: Replacements) -> Step:
    twin = copy.copy(step)
    vars(twin)["_replacements_"] = replacements
    _share_state(twin, step)
    return twin


def _share_state(twin: Step, step: Step) -> None:
    """An unchanged copy is the same node of the graph, and what a user's step counts stays with the original."""
    vars(twin)["_copied_from_"] = step._copied_from_ or step
    if not is_ours(type(step).execute):
        vars(twin)["execute"] = step.execute


def _set_attributes(twin: Step, settings: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """For a function, or a user's own class, whose constructor may do anything."""
    built_in = is_ours(type(twin))
    own = [] if built_in else [name for name in dir(twin) if name[0] != "_" and not hasattr(Step, name)]
    known = [*([] if isinstance(twin, ToolSet) else _OF_ANY_STEP), *own]
    for name in changes:
        if name not in known:
            raise TypeError(
                f"{twin.name!r} has no setting {name}=. Its settings are: {', '.join(known) or 'none'}. "
                f"Name an agent inside it, or put another step there: replace({twin.name!r}, step)."
            )
    vars(twin).pop("execute", None)
    vars(twin).pop("_copied_from_", None)
    vars(twin).update(settings)
    for name, value in changes.items():
        object.__setattr__(twin, name, value)


def _as_step_for(new: Any, old: Step) -> Step:
    """A tool keeps the name by which the model knows it, and a function in its place keeps its approver."""
    if not isinstance(old, Tool):
        made = as_step(new)
        if not is_step(new) and function_name(new) == "lambda":
            made.name = old.name
        return made
    made = as_tool(new)
    if isinstance(made, Tool):
        kept = {"name": old.name, "description": made.description or old.description}
        kept |= {} if is_step(new) else {"approve": arguments_of(old)["approve"]}
        rebuild(made := copy.copy(made), arguments_of(made), kept)
    return made


def _with_new_names(before: Sequence[Any], after: Sequence[Any]) -> list[Any]:
    """A chain's links, with each template naming the member that has taken a link's place."""
    links, names = [], dict[str, str]()
    for old, new in zip(before, after, strict=True):
        if not isinstance(new, str):
            names[old.name.strip()] = new.name.strip()
        for was, now in names.items() if isinstance(new, str) else ():
            if was not in ("input", "output"):
                new = re.sub(rf"(?<=\{{){re.escape(was)}(?=[.\[}}])", now.replace("\\", r"\\"), new)
        links.append(new)
    return links
