"""The explorer: click a call in the graph to read it, change it, and see what the change does."""

import json
from collections.abc import Callable
from typing import Any, Protocol

from agentlab.record.calls import Call
from agentlab.record.recording import BackgroundRun, Recording
from agentlab.views.cards.html_call import call_detail, call_title
from agentlab.views.cards.markup import badge, box, brief, dim, div, esc, panel, picture, pre
from agentlab.views.cards.summary import error_text
from agentlab.views.diff.card import change_boxes, diff_heading
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.run_view import RunView
from agentlab.views.widgets.versions import Change, Version, variable_of
from agentlab.views.widgets.view import script, shared
from agentlab.views.words.wording import calls_by_kind, count, line, printable, shorten

_MESSAGE, _STILL_MESSAGE = 100_000, 2_000  # characters


class Rerun(BackgroundRun, Protocol):
    def result(self, *, raises: bool) -> Any: ...


# Starts a rerun of a result in the background, with these `outputs=` and `fresh=`.
StartRerun = Callable[[Any, dict[str, Any], list[str]], Rerun]


class Explorer(RunView):
    """`.result` is the run that the changes have made, or None while there are none."""

    _esm = script("explorer.js")
    stamp = shared(0)  # counts the runs that were shown, so that a late click cannot act on another
    heading = shared(None)
    graph = shared(None)
    calls = shared(None)
    selected = shared(None)
    history = shared(None)
    outcome = shared("")

    def __init__(self, result: Recording, start: StartRerun | None) -> None:
        first = Version(result)
        super().__init__(f"<Inspector of {first.root.name}: {count(len(first.list.rows), 'call')}>")
        self._start = start
        self._versions, self._at = [first], 0
        self._call: Call | None = None  # the selected one
        self._part = first.root  # that whose graph is shown
        self._show_version(None)

    @property
    def result(self) -> Any:
        return self._version.result if self._at else None

    @property
    def _version(self) -> Version:
        return self._versions[self._at]

    # Looking around

    def do_pick_box(self, graph: str, number: int) -> None:
        """A box that stands for several calls opens into the list."""
        if graph != self.graph["id"]:
            return
        version, drawn = self._version, self._version.map_of(self._part)
        calls = drawn.calls[number]
        if len(calls) > 1 and (rows := version.rows_of(calls)):
            version.list.narrow(among=rows, title=line(drawn.boxes[number].name))
            calls = [version.list.rows[min(rows)].call]
        self._select(calls[0])

    def do_pick_row(self, stamp: int, number: int) -> None:
        if stamp == self.stamp:
            self._select(self._version.list.rows[number].call, opens=True)

    def do_step(self, by: int) -> None:
        if (number := self._version.list.beside(self._place(), by)) is not None:
            self._select(self._version.list.rows[number].call)

    def do_next_failure(self) -> None:
        if failures := self._version.failures:
            place = self._place()
            number = next((each for each in failures if each > place), failures[0])
            self._select(self._version.list.rows[number].call)

    def do_close_part(self) -> None:
        self._part = self._version.root
        self._select(self._call)

    def do_find(self, filter: str, search: str) -> None:
        self._version.list.find(filter, search)
        self.calls = self._version.list.page()

    def do_turn(self, by: int) -> None:
        self._version.list.turn(by)
        self.calls = self._version.list.page()

    def do_widen(self) -> None:
        self._version.list.narrow()
        self._select(self._call)

    def _place(self) -> float:
        """The selected call's number in the list. A pattern, which has none, stands before its first row."""
        version, call = self._version, self._call
        if call in version.number_of:
            return version.number_of[call]
        return min(version.rows_of([call] if call else []), default=0) - 0.5

    def _select(self, call: Call | None, *, opens: bool = False) -> None:
        """With `opens`, or while one is open, the graph is that of the call's item or turn."""
        version, self._call = self._version, call
        if call and (opens or self._part is not version.root):
            self._part = _part_of(call, version.root)
        drawn, part = version.map_of(self._part), self._part
        title = "" if part is version.root else _part_title(version, part)
        self.graph = {**drawn.shown(), "id": f"{self.stamp} {part.id}", "part": title}
        if call in version.number_of:
            version.list.turn_to(version.number_of[call])
        self.calls = version.list.page()
        self.selected = call and {
            "id": call.id,
            "name": line(version.placed[call].name),
            "html": self._detail(_MESSAGE),
            "row": version.number_of.get(call),
            "box": drawn.box_of.get(call),
            "output": _editable(call) if self._start and call.kind != "group" else None,
        }

    def _detail(self, length: int) -> str:
        if self._call is None:
            return ""
        row = self._version.placed[self._call]
        return div(call_title(row)) + div(call_detail(row, length))

    # Changing

    def do_edit(self, stamp: int, call: str, text: str, is_json: bool) -> None:
        try:
            output = json.loads(text) if is_json else text
        except ValueError as error:
            raise ValueError(
                f"This is not JSON: {error}. Mend it, or untick JSON to give it as text."
            ) from None
        self._change(stamp, call, "edited", output, text)

    def do_fail(self, stamp: int, call: str) -> None:
        self._change(stamp, call, "failed", RuntimeError("made to fail in the explorer"))

    def do_draw(self, stamp: int, call: str) -> None:
        self._change(stamp, call, "drawn anew")

    def do_undo(self, stamp: int) -> None:
        self._check(stamp)
        if self._at:
            call = self._call and self._version.earlier.get(self._call)
            self._at -= 1
            self._show_version(call)
            self.keep_still()

    def do_redo(self, stamp: int) -> None:
        self._check(stamp)
        if self._at + 1 < len(self._versions):
            self._go_forward()
            self.keep_still()

    def _check(self, stamp: int) -> None:
        if self.running or stamp != self.stamp:
            raise ValueError("Another change came first, so this one was not made.")

    def _change(self, stamp: int, call: str, how: str, output: Any = None, typed: str | None = None) -> None:
        self._check(stamp)
        assert self._start is not None
        version = self._version
        change = Change(version.placed[version.by_id[call]], how, output, typed)
        rerun = self._start(version.result, change.outputs, change.fresh)
        self._under_way = change, rerun, Progress(rerun.record)
        self.follow(rerun)

    def paint(self, run: BackgroundRun) -> None:
        *_, progress = self._under_way
        progress.look()
        self.outcome = progress.html(run.elapsed())

    def finish(self, run: BackgroundRun) -> None:
        change, rerun, _ = self._under_way
        self._versions[self._at + 1 :] = [Version(rerun.result(raises=False), change, self._version)]
        self._go_forward()

    def _go_forward(self) -> None:
        self._at += 1
        self._show_version(self._call and self._version.later.get(self._call))

    def _show_version(self, call: Call | None) -> None:
        version = self._version
        root, rows = version.root, version.list.rows
        self.stamp += 1
        was_open, self._part = self._part not in (each.root for each in self._versions), root
        status = "" if root.marks.session else f"&ensp;{badge(root.status)}"
        counts = calls_by_kind(row.call for row in rows)
        figure = dim(*counts) if rows else dim("No calls have been made, so there is nothing to see.")
        html = div(f'<b class="al-name">{brief(root.name, 100)}</b>', status, "&ensp;", figure)
        self.heading = {"html": html, "failures": bool(version.failures)}
        self.history = self._start and {
            "undo": self._at > 0,
            "redo": self._at + 1 < len(self._versions),
            "code": self._code(),
            "typed": _typed(version.change),
        }
        self.outcome = self._outcome()
        self._select(call or (rows[0].call if rows else None), opens=was_open)

    def _outcome(self) -> str:
        root, changes = self._version.root, self._version.changes
        error = root.error and box(root.status, div(esc(shorten(error_text(root), 2000)), kind="error"))
        parts = [diff_heading(changes), error, *change_boxes(changes)] if changes else [error]
        return "".join(filter(None, parts))

    def _code(self) -> str:
        pattern = variable_of(getattr(self._start, "__self__", None), "pattern")
        first = variable_of(self._versions[0].result, "result")
        changes = [each.change for each in self._versions[: self._at + 1] if each.change]
        return "\n".join(each.code(pattern, "changed" if at else first) for at, each in enumerate(changes))

    def still(self) -> str:
        version, code = self._version, self._code()
        if not version.list.rows:
            return panel(self.heading["html"])
        graph = picture(version.map_of(version.root).svg)
        shown = self._outcome() if self._at else self._outcome() + self._detail(_STILL_MESSAGE)
        return panel(self.heading["html"], graph, code and pre(code, _MESSAGE), div(shown, kind="turn"))


def _part_of(call: Call, root: Call) -> Call:
    """The innermost item or turn around a call that has a graph of its own, or else the root."""
    if call is root or call.parent is None:
        return root
    is_part = call.children and (call.item is not None or call.parent.marks.session)
    return call if is_part else _part_of(call.parent, root)


def _part_title(version: Version, part: Call) -> str:
    if part.item is None:
        return f"turn {version.root.ordered_children().index(part) + 1:,}"
    return f"item {line(version.placed[part].item, 30)}"


def _typed(change: Change | None) -> dict[str, Any] | None:
    """Tells the browser which of its drafts has been used."""
    if change is None:
        return None
    return {"id": change.row.call.id, "name": line(change.row.name), "text": change.typed}


def _editable(call: Call) -> dict[str, Any]:
    """What the box for an edit starts with. A part of a very long output would pass for the whole."""
    is_json = call.data not in (None, "null")
    text = (call.data if is_json else call.output) or ""
    return {"text": printable(text) if len(text) <= _MESSAGE else "", "isJson": is_json}


def explore(result: Recording, start: StartRerun | None = None) -> Explorer:
    return Explorer(result, start)
