"""How two runs differ, call by call."""

from dataclasses import dataclass

from agentlab.record.calls import Call
from agentlab.record.pairing import Pairing


@dataclass(frozen=True, slots=True)
class Pair:
    """One call in both runs. `change` is "same", "changed", "added" (only in b) or "removed" (only in a)."""

    a: Call | None
    b: Call | None
    change: str

    @property
    def call(self) -> Call:
        """The one in b, where there is one."""
        call = self.b or self.a
        assert call is not None
        return call


@dataclass(frozen=True, slots=True)
class Comparison:
    """`pairs` are in the order of b, patterns too. A removed call follows the one that it followed in a."""

    a: Call
    b: Call
    pairs: list[Pair]

    @property
    def rows(self) -> list[Pair]:
        """Those with a row in the transcript."""
        return [pair for pair in self.pairs if pair.call.has_row]


def _outcome(call: Call) -> tuple[str | None, ...]:
    return call.status, call.output, call.error


def compare(a: Call, b: Call) -> Comparison:
    pairing = Pairing(a, b, else_by_place=True)
    found = [(pairing.pair(call), call) for call in b.walk()]
    removed: dict[Call | None, list[Pair]] = {}
    previous = None
    for call in a.walk():
        if call in pairing.later:
            previous = call
        else:
            removed.setdefault(previous, []).append(Pair(call, None, "removed"))
    pairs = removed.pop(None, [])
    for old, new in found:
        if old is None:
            pairs.append(Pair(None, new, "added"))
        else:
            pairs += [
                Pair(old, new, "same" if _outcome(old) == _outcome(new) else "changed"),
                *removed.get(old, ()),
            ]
    return Comparison(a, b, pairs)
