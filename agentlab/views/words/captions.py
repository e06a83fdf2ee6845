"""The words that all pictures use for times, causes, counts and quorums."""

from collections import Counter
from collections.abc import Iterable, Sequence

from agentlab.record.calls import Call
from agentlab.record.tags import TRUNCATED, tags_of
from agentlab.views.listing import failed_itself
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import calls_by_kind, count, fault_word, shown_status


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def cause(calls: Iterable[Call], *, own: bool = False) -> str:
    """An error of the commonest kind, and how many had that kind unless all that failed did.

    With `own`, only of those that failed by themselves. A timeout's status and a quorum's score say enough.
    """
    failed = [call for call in calls if call.status == "failed"]
    errors = [call.error or "" for call in failed if not own or (not call.tally and failed_itself(call))]
    if not errors:
        return ""
    ((kind, number),) = Counter(error.partition(":")[0] for error in errors).most_common(1)
    error = Counter(error for error in errors if error.partition(":")[0] == kind).most_common(1)[0][0]
    return error if number == len(failed) else f"{number:,} with {error}"


def provenance(calls: Sequence[Call]) -> list[str]:
    """Whatever about these calls was not a live model's doing."""
    found = tags_of(calls)
    shares = [(tag, number) for tag, number in found.shares.items() if tag != TRUNCATED]
    words = ["simulated"] * found.simulated
    words += [tag if number == found.replies else f"{number:,} {tag}" for tag, number in shares]
    return [*words, f"injected {', '.join(map(fault_word, found.injected))}"] if found.injected else words


def status_counts(calls: Iterable[Call]) -> dict[str, int]:
    counts = Counter(map(shown_status, calls))
    return {status: counts[status] for status in STYLES if counts[status]}


def counted(calls: Iterable[Call]) -> str:
    return ", ".join(f"{count:,} {STYLES[status].label}" for status, count in status_counts(calls).items())


def verdict(quorum: Call) -> tuple[str, str]:
    """The status that stands for a quorum's outcome, and the word for it."""
    assert quorum.tally is not None
    if quorum.status == "planned":
        return "planned", "planned"
    if quorum.tally.held is not None:
        return ("ok", "met") if quorum.tally.held else ("failed", "lost")
    return ("running", "open") if quorum.status == "running" else ("cancelled", "stopped")


def score(quorums: Sequence[Call]) -> tuple[str, str]:
    """A status and a line such as "2 of 3, needed 2" for one quorum, or for all the runs of one."""
    first = quorums[0]
    assert first.tally is not None
    needed, size = first.tally.needed, len(first.children)
    if first.status == "planned":
        return "planned", f"needs {needed:,} of {size:,}"
    statuses = [verdict(quorum)[0] for quorum in quorums]
    status = next(each for each in ("running", "failed", "cancelled", "ok") if each in statuses)
    if len(quorums) > 1:
        return status, f"met {statuses.count('ok'):,} of {len(quorums):,} times"
    verb = "needs" if status == "running" else "needed"
    return status, f"{first.tally.achieved:,} of {size:,}, {verb} {needed:,}"


def outcome(root: Call, seconds: float) -> list[str]:
    """The lines below a picture's title."""
    if root.status == "planned":
        return ["not run yet"]
    calls = list(root.walk())
    time = duration(seconds) + (" as recorded" if any(call.replayed for call in calls) else "")
    words = [STYLES[root.status].label, *calls_by_kind(calls), time]
    if root.marks.session:
        words[0] = count(len(root.children), "turn")
    error = (root.error or "").partition("\n")[0]
    return [" · ".join([*words, *provenance(calls)]), *filter(None, [error])]
