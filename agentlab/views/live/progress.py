"""How far a running record has got, as HTML or as one line."""

from collections import Counter
from dataclasses import dataclass, field

from agentlab.record.calls import UNFINISHED, Call
from agentlab.record.secrets import redact
from agentlab.record.usage import price_unknown
from agentlab.views.cards.markup import badge, brief, chips, dim, div, esc, mark, panel, table
from agentlab.views.listing import is_listed
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import clock, count, line, money, shown_status, tags

_ROWS, _BARS, _TAIL, _BAR_WIDTH = 8, 3, 200, 16


@dataclass(slots=True)
class _Open:
    """A call that had not ended when last seen."""

    seen: int = 0  # of its children
    ended: Counter[str] = field(default_factory=Counter)  # its members or items, by status


@dataclass
class _Bar:
    name: str
    total: int
    ended: Counter[str]
    goal: str

    @property
    def text(self) -> str:
        bad = [f"{number:,} {status}" for status, number in self.ended.items() if status != "ok"]
        return ", ".join([f"{self.ended.total():,} of {self.total:,} {self.goal}", *bad])


class Progress:
    """Reads a record that another thread is writing.

    A call that has ended is counted once and never visited again, so that a look costs as much as
    what is running or new, however long the run is.
    """

    def __init__(self, root: Call) -> None:
        self.root = root
        self.statuses: Counter[str] = Counter()
        self.replayed: Counter[str] = Counter()  # cached and reused
        self.tokens = self.live = 0
        self.cost: float | None = 0.0
        self._open = {root: _Open()}
        self._recent: list[Call] = []

    def look(self) -> None:
        waiting = list(self._open)
        while waiting:
            call = waiting.pop()
            state = self._open[call]
            running = call.status == "running"  # read first: an ended call gets no more children
            new = call.children[state.seen :]
            state.seen += len(new)
            for child in new:
                if child.status == "running":
                    self._open[child] = _Open()
                    waiting.append(child)
                    continue
                below = [child]
                for each in below:
                    below += each.children
                    self._count(each)
            if not running:
                del self._open[call]
                self._count(call)
        del self._recent[:-_ROWS]

    def _count(self, call: Call) -> None:
        parent = call.parent
        if parent and parent in self._open and (parent.tally or call.item is not None):
            self._open[parent].ended[call.status] += 1
        if not is_listed(call):
            return
        self.statuses[call.status] += 1
        self._recent.append(call)
        if not (call.exchanges or call.marks.reports):
            return
        if call.replayed:
            self.replayed[call.origin] += 1
        elif not call.marks.scripted:
            self.live += 1
            self.tokens += (call.tokens_in or 0) + (call.tokens_out or 0)
            if self.cost is not None:
                self.cost = None if price_unknown(call) else self.cost + (call.cost or 0.0)

    def _running(self) -> list[Call]:
        return [call for call in self._open if call.has_row]

    def _bars(self) -> list[_Bar]:
        bars = []
        for call, state in self._open.items():
            if call.items:
                total = len(call.items.labels) - len(call.items.skipped)
                bars.append(_Bar(call.name, total, state.ended, "items"))
            elif call.tally and state.seen:
                bars.append(
                    _Bar(call.name, state.seen, state.ended, f"done ({call.tally.needed} must succeed)")
                )
            if len(bars) == _BARS or (call.items and bars[-1].total > _BARS):
                break  # the quorums inside a thousand items would only flicker
        return bars

    def _figures(self, now: float) -> list[str]:
        figures = [clock(now), f"{count(self.statuses.total(), 'call')} done"]
        figures += [
            f"{self.statuses[each]:,} {each}" for each in ("failed", "timeout") if self.statuses[each]
        ]
        if self.tokens:
            figures.append(count(self.tokens, "token"))
        if self.live:
            figures.append("cost unknown" if self.cost is None else money(self.cost))
        return figures

    def html(self, now: float) -> str:
        running = self._running()
        # Calls that are producing text say more than those that wait for their turn.
        shown = (
            running
            if len(running) <= _ROWS
            else sorted(running, key=lambda call: not _streamed(call))[:_ROWS]
        )
        ended = self._recent[max(0, len(self._recent) + len(shown) - _ROWS) :]
        rows = [_row(call, now) for call in sorted([*ended, *shown], key=lambda call: call.start)]
        more = len(running) - len(shown)
        header = div(
            f'<b class="al-name">{brief(self.root.name, 100)}</b>',
            f"&ensp;{badge(self.root.status)} &ensp;",
            dim(*map(esc, self._figures(now))),
            chips(f"{number:,} {tag}" for tag, number in self.replayed.items()),
        )
        bars = map(_bar_html, self._bars())
        return panel(
            header, *bars, table(rows, "ttnw"), div(dim(f"… and {more:,} more under way" * bool(more)))
        )

    def line(self, now: float) -> str:
        parts = [line(self.root.name, 30)]
        for bar in self._bars()[:1]:
            filled = _BAR_WIDTH * bar.ended.total() // max(bar.total, 1)
            parts[0] += f" [{'#' * filled:-<{_BAR_WIDTH}}] {bar.text}"
        names = list(dict.fromkeys(call.name for call in self._running()))
        running = [f"running {line(', '.join(names[:_ROWS]), 80)}"] if names else []
        return " | ".join([*parts, *self._figures(now), *running])


def _streamed(call: Call) -> str:
    frame = call.frame  # read once: the run's thread may clear it
    return frame.streamed if frame else ""


def _is_asked(call: Call) -> bool:
    return call.kind == "human" and call.status == "running"


def _row(call: Call, now: float) -> list[str]:
    status, seconds = call.status, call.seconds
    if status != "running":
        said = brief(call.error, 120) if call.error else dim(brief(call.output or "", 90))
    else:
        seconds = now - call.start
        if text := _streamed(call):
            said = "…" * (len(text) > _TAIL) + brief(redact(text)[-_TAIL:], _TAIL) + "▍"
        elif call.attempts and (error := call.attempts[-1].error) not in (None, UNFINISHED):
            said = dim(f"will retry after {brief(error, 100)}")
        elif call.kind == "human":
            said = "waiting for your answer"
        elif call.kind == "tool" and any(_is_asked(each) for each in call.children[:]):
            said = dim(f"waiting for approval: {brief(call.input, 70)}")
        else:
            doing = "queued" if call.exchanges and not call.attempts else "working on"
            said = dim(f"{doing}: {brief(call.input, 70)}")
    return [
        mark(shown_status(call)),
        f"<b>{brief(call.name, 40)}</b>",
        dim(clock(seconds)),
        f"{said} {chips(tags(call))}",
    ]


def _bar_html(bar: _Bar) -> str:
    parts = "".join(
        f'<span style="width:{100 * number / max(bar.total, 1):.1f}%;background:{STYLES[status].colour}"></span>'
        for status in STYLES
        if (number := bar.ended[status])
    )
    return div(f"<b>{brief(bar.name)}</b>", dim(bar.text), f'<div class="al-bar">{parts}</div>')
