"""Looking around in a run: the graph, the list of calls, and the one that is selected."""

from typing import Any

from agentlab.record.calls import Call
from agentlab.record.places import Placed
from agentlab.views.cards.html_call import call_detail, call_title
from agentlab.views.cards.markup import badge, brief, dim, div
from agentlab.views.widgets.run_view import RunView
from agentlab.views.widgets.versions import Version
from agentlab.views.widgets.view import shared
from agentlab.views.words.wording import calls_by_kind, line, printable

_MESSAGE = 100_000  # characters


class RunBrowser(RunView):
    stamp = shared(0)  # counts the runs that were shown, so that a late click cannot act on another
    heading = shared(None)
    graph = shared(None)
    calls = shared(None)
    selected = shared(None)

    _version: Version  # from the first `show_version` on
    _call: Call | None = None  # the selected one
    _part: Call  # that whose graph is shown

    def show_version(self, version: Version, call: Call | None, *, title: str, editable: bool) -> None:
        """`title` tells the run from others that the widget can show."""
        root, rows = version.root, version.list.rows
        was_open = bool(self.graph and self.graph["part"])
        self._version, self._part, self._title, self._editable = version, root, title, editable
        self.stamp += 1
        status = "" if root.marks.session else f"&ensp;{badge(root.status)}"
        counts = calls_by_kind(row.call for row in rows)
        figure = dim(*counts) if rows else dim("No calls have been made, so there is nothing to see.")
        html = div(f'<b class="al-name">{brief(title or root.name, 100)}</b>', status, "&ensp;", figure)
        self.heading = {"html": html, "failures": bool(version.failures)}
        self._select(call or (rows[0].call if rows else None), opens=was_open)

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
            "draft": self.draft_key(version.placed[call]),
            "run": printable(self._title),
            "html": self.detail(_MESSAGE),
            "row": version.number_of.get(call),
            "box": drawn.box_of.get(call),
            "output": _editable(call) if self._editable and call.kind != "group" else None,
        }

    def detail(self, length: int) -> str:
        if self._call is None:
            return ""
        row = self._version.placed[self._call]
        return div(call_title(row)) + div(call_detail(row, length))

    def draft_key(self, row: Placed) -> str:
        """Under which the browser keeps what was typed for a call."""
        return printable(f"call {self._title} {self._version.place_of(row.call.id)} {line(row.name)}")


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


def _editable(call: Call) -> dict[str, Any]:
    """What the box for an edit starts with. A part of a very long output would pass for the whole."""
    is_json = call.data not in (None, "null")
    text = (call.data if is_json else call.output) or ""
    return {"text": printable(text) if len(text) <= _MESSAGE else "", "isJson": is_json}
