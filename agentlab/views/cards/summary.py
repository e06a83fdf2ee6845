"""What a card says about a record, before it is put as HTML or as plain text."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agentlab.record.calls import FAILURES, Call, Tally
from agentlab.record.facts import fact
from agentlab.record.places import Placed, item_label, placed_calls
from agentlab.record.tags import TRUNCATED, is_reused, reply_tags
from agentlab.record.text import to_text
from agentlab.record.timing import Schedule
from agentlab.record.usage import price_unknown, usage_of
from agentlab.views.listing import failed_itself, listed_calls
from agentlab.views.words.wording import (
    calls_by_kind,
    clock,
    count,
    counted_tags,
    line,
    money,
    quorum_outcome,
    shown_status,
    tags,
)

_BOARDS, _MEMBERS, _FACTS, _LABELS = 4, 16, 12, 10


@dataclass
class Share:
    """One agent's calls added up. Cached and reused calls count with their recorded tokens and cost."""

    first: Call
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = 0.0
    replayed: Counter[str] = field(default_factory=Counter)  # how many were cached, reused or edited
    models: dict[str, None] = field(default_factory=dict)
    reported: bool = False  # a function told its own usage

    def add(self, call: Call) -> None:
        self.statuses[shown_status(call)] += 1
        self.seconds += call.seconds
        self.reported |= bool(call.marks.reports)
        self.replayed.update(tag for tag in reply_tags(call) if tag in ("cached", "reused", "edited"))
        if call.model and call.origin != "edited":
            self.models[call.model] = None
        if call.tokens_in is not None or call.tokens_out is not None:
            self.tokens_in = (self.tokens_in or 0) + (call.tokens_in or 0)
            self.tokens_out = (self.tokens_out or 0) + (call.tokens_out or 0)
        if self.cost is not None:
            self.cost = None if price_unknown(call) else self.cost + (call.cost or 0.0)


@dataclass
class Board:
    """A quorum in which somebody failed."""

    quorum: Call
    title: str
    verdict: str
    held: bool | None
    members: list[Call]
    left_out: int


@dataclass
class Trouble:
    """The calls of one agent or pattern that failed in one way."""

    first: Placed
    times: int = 0
    items: list[Any] = field(default_factory=list)

    @property
    def who(self) -> str:
        name = line(self.first.name)
        if self.items:
            return f"{name}, {_item_labels(self.items)}"
        return name if self.times == 1 else f"{name}, {self.times:,} times"


@dataclass
class ItemRow:
    label: Any
    status: str
    call: Call | None  # None if it was skipped, or never started

    @property
    def tags(self) -> list[str]:
        inside = list(self.call.walk()) if self.call else []
        holds = {
            "reused": bool(self.call and is_reused(self.call)),
            "edited": any(each.origin == "edited" for each in inside),
            TRUNCATED: any(exchange.truncated for each in inside for exchange in each.exchanges),
        }
        return [tag for tag, held in holds.items() if held]


def item_rows(holder: Call, most: int) -> list[ItemRow]:
    assert holder.items is not None
    calls, skipped = {call.item: call for call in holder.children}, set(holder.items.skipped)
    return [
        ItemRow(item_label(holder.items, at), call.status if call else absent, call)
        for at in range(min(most, len(holder.items.labels)))
        for call, absent in [(calls.get(at), "skipped" if at in skipped else "unstarted")]
    ]


def _item_labels(labels: list[Any]) -> str:
    shown = ", ".join(line(label, 20) for label in labels[:_LABELS])
    more = f" and {len(labels) - _LABELS:,} more" if len(labels) > _LABELS else ""
    return f"item{'s' * (len(labels) > 1)} {shown}{more}"


class Summary:
    def __init__(self, root: Call) -> None:
        self.root = root
        self.calls = list(placed_calls(root))
        self.rows = [each for each in self.calls if each.call.has_row]
        # The card gives the run's own error in place of an answer.
        self.listed = [
            each for each in listed_calls(self.calls) if each.call.has_row or each.call is not root
        ]
        self.names = {each.call: each.name for each in self.calls}
        self.mapping = root.outermost(lambda call: call.items)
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
        figures += calls_by_kind(row.call for row in self.rows)
        # A session's own clock also runs while its user thinks.
        timed = root.children if root.marks.session else [root]
        if root.status != "running":
            # A replayed call counts with its recorded time, whether it stands alone or inside a pattern.
            replayed = any(row.call.replayed for row in self.rows)
            seconds = Schedule(root).seconds(root) if replayed else sum(call.seconds for call in timed)
            figures.append(clock(seconds))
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
        mapping = self.mapping
        names = dict.fromkeys(
            name for each in self.calls if each.item is None for name in each.call.facts or ()
        )  # one item's route says nothing about the run
        said = ("replies", "skipped") if mapping else ("replies",)  # in other words
        facts = [(name, fact(root, name)) for name in list(names)[:_FACTS] if name not in said]
        shown = [
            (
                line(name, 30),
                "went to the earliest expert" if (name, value) == ("tie", True) else _fact_text(value),
            )
            for name, value in facts
            if value is not None and not (name == "tie" and value is False)
        ]
        if mapping and (items := mapping.items):
            shown.insert(0, ("items", _item_counts(mapping, len(items.labels), items.skipped)))
            if items.skipped:
                labels = [item_label(items, position) for position in items.skipped]
                shown.insert(1, ("skipped for a missing cell", _item_labels(labels)))
        return shown

    def answers_with_items(self) -> bool:
        """Whether the run's output is that of its items, with no reducer after them."""
        root, mapping = self.root, self.mapping
        if mapping is None or root.data is None or root.data != mapping.data:
            return False
        return all(call.item is not None for call in mapping.children)

    def decision(self) -> Placed | None:
        """The run's one decision. Several are easier to follow in the graph and the list of calls."""
        decisions = [row for row in self.rows if row.call.kind == "decision" and row.call.status == "ok"]
        return decisions[0] if len(decisions) == 1 else None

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
        """The failures that no board shows. Each kind comes once before any comes twice, as lists are cut."""
        on_boards = {call for board in boards for call in (board.quorum, *board.members)}
        found: dict[tuple[str, str | None], Trouble] = {}
        for each in self.listed:
            call = each.call
            if call is self.root or call in on_boards or not failed_itself(call):
                continue
            trouble = found.setdefault((each.name, call.error), Trouble(each))
            trouble.times += 1
            if each.item is not None:
                trouble.items.append(each.item)
        seen: Counter[tuple[str, str]] = Counter()
        repeats = {}
        for name, error in found:
            kind = (name, (error or "").partition(":")[0])
            repeats[name, error] = seen[kind]
            seen[kind] += 1
        return [found[key] for key in sorted(found, key=repeats.__getitem__)]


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
    verdict = f"{quorum_outcome(tally)}: {tally.achieved} of {len(members)} succeeded, {tally.needed} needed"
    shown = [each for each in members if each in kept]
    return Board(call, quorum_title(call), verdict, tally.held, shown, len(members) - len(shown))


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


def handled_failures(speaker: Call) -> list[Call]:
    """The first few failures inside a call that went on without them, such as a tool call that was refused."""
    return [call for call in speaker.walk() if failed_itself(call)][:3] if speaker.status == "ok" else []


def turn_ending(turn: Call) -> str:
    """What became of a turn that did not end well."""
    how = {"cancelled": "stopped", "failed": "failed", "timeout": "timed out"}.get(turn.status)
    return f"{how}, and left out of the history" if how else ""


def speakers(turn: Call) -> list[Call]:
    return [call for call in turn.ordered_children() if call.kind != "decision"]
