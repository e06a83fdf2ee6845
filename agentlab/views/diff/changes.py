"""What a diff says, before it is put as HTML, plain text or a picture."""

from collections import Counter
from dataclasses import dataclass

from agentlab.record.calls import Call
from agentlab.record.comparison import Comparison, Pair, instructions_of
from agentlab.record.places import Placed, placed_calls
from agentlab.record.text import to_text
from agentlab.views.diff.words import Piece, changed_words
from agentlab.views.drawing.scene import Scene
from agentlab.views.graph.boxes import Diagram
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.scene import diagram_scene
from agentlab.views.listing import is_listed
from agentlab.views.words.wording import count, counted_tags, line, quorum_outcome, status_word, tags


@dataclass
class Change:
    """One call that differs."""

    pair: Pair
    name: str

    @property
    def how(self) -> str:
        """Such as "changed, failed → ok"."""
        a, b = self.pair.a, self.pair.b
        if a and b:
            how = "changed" if a.status == b.status else f"changed, {_statuses(a, b)}"
            return f"{how}, other {_joined(self.pair.why)}" if self.pair.why else how
        status = self.pair.call.status
        return self.pair.change + (f", {status_word(status)}" if status != "ok" else "")

    @property
    def tags(self) -> list[str]:
        return tags(self.pair.call)

    def pieces(self, length: int) -> list[Piece]:
        a, b = self.pair.a, self.pair.b
        if a and b and bool(a.error) != bool(b.error):  # an error and an output share words only by chance
            return changed_words(_said(a), "", length) + changed_words("", _said(b), length)
        return changed_words(_said(a), _said(b), length)


@dataclass
class Cause:
    """The calls of one name that were asked differently in the same way, whatever came of it."""

    name: str
    why: list[str]
    pairs: list[Pair]

    @property
    def how(self) -> str:
        """Such as "other instructions in 300 calls, of which 12 changed"."""
        changed = sum(pair.change != "same" for pair in self.pairs)
        if len(self.pairs) == 1:
            return f"other {_joined(self.why)}" + ", same outcome" * (not changed)
        outcome = f"{changed:,}" if changed else "none"
        return f"other {_joined(self.why)} in {len(self.pairs):,} calls, of which {outcome} changed"

    def pieces(self, length: int) -> list[Piece]:
        a, b = self.pairs[0].a, self.pairs[0].b
        assert a is not None
        assert b is not None
        parts: list[list[Piece]] = []
        if "model" in self.why and a.model != b.model:
            parts.append([("removed", a.model or ""), ("added", b.model or "")])
        if "instructions" in self.why:
            old, new = ("\n".join(to_text(m.get("content")) for m in instructions_of(c)) for c in (a, b))
            parts.append(changed_words(old, new, length))
        if self.why == ["input"]:
            parts.append(changed_words(a.input, b.input, length))
        gap: Piece = ("same", "\n")
        return [piece for part in parts for piece in [gap, *part]][1:]


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _said(call: Call | None) -> str:
    return (call.error or call.output or "") if call else ""


def _statuses(a: Call, b: Call) -> str:
    return status_word(a.status) + (f" → {status_word(b.status)}" if a.status != b.status else "")


class Changes:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.a, self.b = comparison.a, comparison.b
        self.differing = [pair for pair in comparison.pairs if pair.change != "same"]
        self._placed = {each.call: each for root in (self.a, self.b) for each in placed_calls(root)}

    @property
    def title(self) -> str:
        names = dict.fromkeys(line(root.name) for root in (self.a, self.b))
        return f"{' → '.join(names)}: {_statuses(self.a, self.b)}"

    def figures(self) -> list[str]:
        counts = Counter(pair.change for pair in self.comparison.rows)
        words = [
            f"{counts[each]:,} {each}" for each in ("changed", "added", "removed", "same") if counts[each]
        ]
        if self.differing:
            return words
        asked = sum(bool(pair.why) for pair in self.comparison.rows)
        return [
            f"same outcomes, {count(asked, 'call')} asked differently" if asked else "no call differs",
            *words,
        ]

    def causes(self, most: int) -> tuple[list[Cause], int]:
        """What was changed, and how many causes are left out. Another input counts only if no outcome shows it."""
        found: dict[tuple[str, ...], Cause] = {}
        for pair in self.comparison.rows:
            why = [each for each in pair.why if each != "input"] or ([] if self.differing else pair.why)
            if why:
                name = line(self._placed[pair.call].name)
                found.setdefault((name, *why), Cause(name, why, [])).pairs.append(pair)
        return list(found.values())[:most], max(len(found) - most, 0)

    def tags(self) -> list[str]:
        return counted_tags(self.b.walk())

    def quorums(self, most: int = 4) -> list[str]:
        """Those whose verdict turned."""
        turned = [
            f"{self._name(self._placed[b])}: {quorum_outcome(a.tally)} → {quorum_outcome(b.tally)}"
            for a, b in ((pair.a, pair.b) for pair in self.differing)
            if a and b and a.tally and b.tally and a.tally.held != b.tally.held
        ]
        rest = [f"… and {count(len(turned) - most, 'more quorum')}"] if len(turned) > most else []
        return turned[:most] + rest

    def listed(self, most: int) -> tuple[list[Change], int]:
        """The calls that differ, in the order of the run, and how many are left out. Edits are kept first."""
        pairs = [pair for pair in self.differing if _is_shown(pair)] or self.differing[:1]
        kept = sorted(sorted(range(len(pairs)), key=lambda at: pairs[at].call.origin != "edited")[:most])
        shown = [Change(pairs[at], self._name(self._placed[pairs[at].call])) for at in kept]
        return shown, len(pairs) - len(shown)

    @staticmethod
    def _name(placed: Placed) -> str:
        return line(placed.name) + ("" if placed.item is None else f" [{line(placed.item, 20)}]")

    def scene(self) -> Scene:
        """The second run's graph, with its flags."""
        diagram = diagram_of(self.b)
        self.flag(diagram)
        return diagram_scene(diagram)

    def flag(self, diagram: Diagram) -> None:
        """Put a flag on each box that has a call which differs."""
        changes = {pair.b: pair.change for pair in self.differing if _is_shown(pair)}
        for box in diagram.top.walk():
            if found := [changes[call] for call in box.calls if call in changes]:
                word = "added" if set(found) == {"added"} else "changed"
                box.flag = f"{len(found):,} {word}" if box.stacked else word


def _is_shown(pair: Pair) -> bool:
    """A pattern's output follows from the calls inside it, and a quorum's verdict has a line of its own."""
    calls = [call for call in (pair.a, pair.b) if call]
    return pair.call.origin == "edited" or any(is_listed(call) and not call.tally for call in calls)
