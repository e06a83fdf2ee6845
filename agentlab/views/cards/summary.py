"""What a card says about a record, before it is put as HTML or as plain text."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agentlab.record.calls import FAILURES, Call, Tally
from agentlab.record.facts import fact
from agentlab.record.places import Placed, placed_calls
from agentlab.record.text import to_text
from agentlab.record.usage import price_unknown, usage_of
from agentlab.views.words.wording import clock, count, counted_tags, line, money, tags

_BOARDS, _MEMBERS, _FACTS = 4, 16, 12


@dataclass
class Share:
    """One agent's calls added up. Cached calls count with their recorded tokens and cost."""

    first: Call
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = 0.0
    cached: int = 0
    models: dict[str, None] = field(default_factory=dict)

    def add(self, call: Call) -> None:
        self.statuses[call.status] += 1
        self.seconds += call.seconds
        self.cached += call.cached
        if call.model:
            self.models[call.model] = None
        if call.tokens_in is not None or call.tokens_out is not None:
            self.tokens_in = (self.tokens_in or 0) + (call.tokens_in or 0)
            self.tokens_out = (self.tokens_out or 0) + (call.tokens_out or 0)
        if self.cost is not None:
            self.cost = None if price_unknown(call) else self.cost + (call.cost or 0.0)


@dataclass
class Board:
    """A quorum in which somebody failed."""

    title: str
    verdict: str
    held: bool | None
    members: list[Call]
    left_out: int


@dataclass
class Trouble:
    """The calls of one agent that failed in one way."""

    first: Placed
    times: int = 0
    items: list[Any] = field(default_factory=list)

    @property
    def who(self) -> str:
        name = line(self.first.name)
        if self.items:
            labels = ", ".join(line(label, 20) for label in self.items[:3])
            more = f" and {self.times - 3:,} more" if self.times > 3 else ""
            return f"{name}, item{'s' * (self.times > 1)} {labels}{more}"
        return name if self.times == 1 else f"{name}, {self.times:,} times"


class Summary:
    def __init__(self, root: Call) -> None:
        self.root = root
        self.calls = list(placed_calls(root))
        self.rows = [each for each in self.calls if each.call.has_row]
        self.names = {each.call: each.name for each in self.calls}
        self.shares: dict[str, Share] = {}
        for each in self.rows:
            if each.name not in self.shares:
                self.shares[each.name] = Share(each.call)
            self.shares[each.name].add(each.call)

    def figures(self) -> list[str]:
        """Calls, time, tokens, and the cost of the live requests."""
        root, shares = self.root, self.shares.values()
        if root.status == "planned":
            return []
        figures = [count(len(root.children), "turn")] if root.marks.session else []
        figures.append(count(len(self.rows), "call"))
        # A session's own clock also runs while its user thinks.
        timed = root.children if root.marks.session else [root]
        if root.status != "running":
            figures.append(clock(sum(call.seconds for call in timed)))
        if tokens := sum((share.tokens_in or 0) + (share.tokens_out or 0) for share in shares):
            figures.append(count(tokens, "token"))
        real = [row.call for row in self.rows if row.call.attempts and not row.call.marks.scripted]
        if real:
            cost = usage_of(real).cost
            figures.append("cost unknown" if cost is None else money(cost))
        return figures

    def tags(self) -> list[str]:
        return counted_tags(each.call for each in self.calls)

    def facts(self) -> list[tuple[str, str]]:
        root = self.root
        if root.marks.session or root.status == "planned":
            return []
        mapping = root.outermost(lambda call: call.items)
        names = dict.fromkeys(
            name for each in self.calls if each.item is None for name in each.call.facts or ()
        )  # one item's route says nothing about the run
        facts = [(name, fact(root, name)) for name in list(names)[:_FACTS] if name != "replies"]
        shown = [
            (
                line(name, 30),
                "went to the earliest expert" if (name, value) == ("tie", True) else _fact_text(value),
            )
            for name, value in facts
            if value is not None and not (name == "tie" and value is False)
        ]
        if mapping and mapping.items:
            shown.insert(
                0, ("items", _item_counts(mapping, len(mapping.items.labels), mapping.items.skipped))
            )
        return shown

    def boards(self) -> list[Board]:
        """Lost quorums first. Those of MapReduce items are left to `troubles`, which adds them up."""
        found = [
            (each, tally)
            for each in self.calls
            if (tally := each.call.tally)
            and each.item is None
            and (tally.held is False or any(member.status in FAILURES for member in each.call.children))
        ]
        shown = sorted(found, key=lambda pair: pair[1].held is not False)[:_BOARDS]
        return [_board(each.call, tally) for each, tally in shown]

    def troubles(self, boards: list[Board]) -> list[Trouble]:
        """The failures that no board shows."""
        on_boards = {call for board in boards for call in board.members}
        found: dict[tuple[str, str | None], Trouble] = {}
        for each in self.rows:
            call = each.call
            if call.status not in FAILURES or call is self.root or call in on_boards:
                continue
            if any(child.error == call.error for child in call.children):
                continue  # it only passed the error on
            trouble = found.setdefault((each.name, call.error), Trouble(each))
            trouble.times += 1
            if each.item is not None:
                trouble.items.append(each.item)
        return list(found.values())


def _fact_text(value: Any) -> str:
    if isinstance(value, dict):
        return line(", ".join(f"{line(key, 40)} ({to_text(each)})" for key, each in value.items()), 200)
    return line(to_text(value), 200)


def _item_counts(mapping: Call, total: int, skipped: list[int]) -> str:
    statuses = Counter(call.status for call in mapping.children if call.item is not None)
    statuses["skipped"] = len(skipped)
    statuses["unstarted"] = total - statuses.total()
    others = (f"{number:,} {status}" for status, number in statuses.items() if number and status != "ok")
    return ", ".join([f"{statuses['ok']:,} of {total:,} ok", *others])


def rule(tally: Tally, members: int) -> str:
    limit = f", timeout {tally.timeout:g} s" if tally.timeout else ""
    return f"needs {tally.needed} of {members}{limit}{', waits for no more' * (tally.wait == 'quorum')}"


def quorum_title(call: Call) -> str:
    return line(f"{call.parent.name}, {call.name}" if call.parent and call.kind == "group" else call.name, 80)


def _board(call: Call, tally: Tally) -> Board:
    members = call.ordered_children()
    kept = set(sorted(members, key=lambda each: each.status not in FAILURES)[:_MEMBERS])
    outcome = {True: "quorum held", False: "quorum lost", None: "quorum undecided"}[tally.held]
    verdict = f"{outcome}: {tally.achieved} of {len(members)} succeeded, {tally.needed} needed"
    shown = [each for each in members if each in kept]
    return Board(quorum_title(call), verdict, tally.held, shown, len(members) - len(shown))


def all_tags(call: Call) -> list[str]:
    """The tags of a call and of those below it, for a member that may be a whole pattern."""
    return list(dict.fromkeys(tag for each in call.walk() for tag in tags(each)))[:6]


def error_text(root: Call) -> str:
    """The run's error, less the list of failures in a QuorumError, which a card sets out itself."""
    lines = (root.error or "").split("\n")
    if lines[0].startswith("QuorumError:") and root.children:
        lines = [each for each in lines if not each.startswith("  ")]
    return "\n".join(lines)


def is_turn(call: Call) -> bool:
    """Whether this is one turn of a session, shown by itself."""
    return bool(call.marks.present)


def speakers(turn: Call) -> list[Call]:
    return [call for call in turn.ordered_children() if call.kind != "decision"]
