"""The explorer of a run: change a call and see what that does, or have the culprit found."""

import contextlib
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from agentlab.core.errors import UnsafeRerunError
from agentlab.core.launch import Handle
from agentlab.core.result import RecordViews, Result
from agentlab.core.step import Step
from agentlab.lab.blame.answer import Blame
from agentlab.lab.blame.card import flags_of, grounds, spending
from agentlab.lab.blame.inquiry import Inquiry, inquire_run
from agentlab.lab.explorer.trail import Change, Found, Trail
from agentlab.record.calls import Call
from agentlab.record.places import Placed
from agentlab.record.recording import BackgroundRun
from agentlab.record.text import describe
from agentlab.replay.rerun import prepare_rerun
from agentlab.views.cards.markup import box, dim, div, esc, panel, picture, pre
from agentlab.views.cards.summary import error_text
from agentlab.views.diff.card import change_boxes, diff_heading
from agentlab.views.live.progress import Progress
from agentlab.views.widgets.run_browser import RunBrowser
from agentlab.views.widgets.view import script, shared
from agentlab.views.words.wording import count, line, printable, shorten

_CODE, _STILL_MESSAGE = 100_000, 2_000  # characters


class Explorer(RunBrowser):
    """`.result` is the run that the changes have made, or None while there are none."""

    _esm = script("explorer.js")
    history = shared(None)
    doubt = shared(None)  # why a rerun cannot go on until the user says what to do about an action
    blame = shared(None)
    outcome = shared("")

    _trail: Trail  # from the first `open_run` on

    def __init__(self, label: str, options: Mapping[str, Any]) -> None:
        """`options` are the keywords for `blame`."""
        super().__init__(label)
        self._options = options

    @property
    def result(self) -> Any:
        return self._version.result if self.heading and self._trail.at else None

    def open_run(self, trail: Trail) -> None:
        """Its culprit is selected, if that is known."""
        self._trail = trail
        found = trail.found.get(trail.version)
        self._show_version(trail.version.by_id.get(found.blame.call or "") if found else None)

    # Changing

    def do_edit(self, stamp: int, call: str, text: str, is_json: bool) -> None:
        row = self._row(stamp, call)
        typed = {"draft": self.draft_key(row), "text": text}
        self._rerun(Change([f"{_who(row)} edited"], {call: _read(text, is_json)}, typed=typed))

    def do_fail(self, stamp: int, call: str) -> None:
        failure = RuntimeError("made to fail in the explorer")
        self._rerun(Change([f"{_who(self._row(stamp, call))} failed"], {call: failure}))

    def do_draw(self, stamp: int, call: str) -> None:
        self._rerun(Change([f"{_who(self._row(stamp, call))} drawn anew"], fresh=[call]))

    def do_settle(self, stamp: int, way: str, text: str = "") -> None:
        """Go on with the change that was held up, in one of the ways that its error names."""
        self._check(stamp)
        held, error = self._held
        tool, which = line(error._tool_), error._calls_[0]
        ways = {
            "fresh": Change([f"{tool} done again"], fresh=[which]),
            "keep": Change([f"{tool} kept"], keep=[which]),
            "outputs": Change([f"{tool} given its result"], {which: text}),
        }
        self._rerun(held + ways[way])

    def do_drop(self, stamp: int) -> None:
        self._check(stamp)
        self.doubt = None

    def do_undo(self, stamp: int) -> None:
        self._check(stamp)
        if self._trail.at:
            call = self._call and self._version.earlier.get(self._call)
            self._trail.at -= 1
            self._show_version(call)
            self.keep_still()

    def do_redo(self, stamp: int) -> None:
        self._check(stamp)
        if self._trail.at + 1 < len(self._trail.versions):
            self._go_forward()
            self.keep_still()

    def _check(self, stamp: int) -> None:
        if self.running or stamp != self.stamp:
            raise ValueError("Another change came first, so this one was not made.")

    def _row(self, stamp: int, call: str) -> Placed:
        self._check(stamp)
        return self._version.placed[self._version.by_id[call]]

    def _rerun(self, change: Change) -> None:
        pattern, earlier = self._trail.pattern, self._version.result
        assert pattern is not None
        try:
            input, rerun = prepare_rerun(pattern, earlier, change.outputs, change.fresh, change.keep, ())
        except UnsafeRerunError as error:
            self._hold(change, error)
            return

        def show(handle: Handle) -> None:
            result = handle.result(raises=False)
            if isinstance(result.error, UnsafeRerunError) and not self._has_reached(change, result.record):
                # As before an action that has the edited call inside it. Going on from there would drop the edit.
                self.outcome = self._outcome()
                self._hold(change, result.error)
            else:
                self._trail.add(result, change, rerun.warnings(result))
                self._go_forward()

        self.doubt = None
        self.run_job(Handle(pattern, input, None, [rerun]), "outcome", show)

    def _has_reached(self, change: Change, root: Call) -> bool:
        version, made = self._version, {call.id.removeprefix(root.id) for call in root.walk()}
        named = (which for which in (*change.outputs, *change.fresh) if which in version.by_id)
        return all(version.place_of(id) in made for id in named)

    def _hold(self, change: Change, error: UnsafeRerunError) -> None:
        self._held = change, error
        self.stamp += 1  # an answer belongs to one doubt
        self.doubt = {
            "id": self.stamp,
            "tool": line(error._tool_),
            "text": printable(str(error)),
            "ways": error._ways_,
            "times": sum(
                call.name == error._calls_[0] for call in self._version.placed
            ),  # a name stands for all
            "held": ", ".join(change.words),
        }

    # Blaming

    def do_blame(self, stamp: int, expected: str) -> None:
        self._check(stamp)
        trail, pattern, options = self._trail, self._trail.pattern, dict(self._options)
        assert pattern is not None
        if expected.strip():
            options["expected"] = expected
            if self._version.root.data is not None:
                with contextlib.suppress(ValueError):
                    options["expected"] = json.loads(expected)
        elif self._version.result.ok and not {"expected", "score"} & options.keys():
            self._show_blame("This run did not fail. Type the output that would have been right.")
            return
        given = inspect.signature(pattern.blame).bind(self._version.result, **options)
        given.apply_defaults()

        def show(blame: Blame) -> None:
            trail.found[self._version] = Found(blame, options)
            self.open_run(trail)

        def fail(complaint: str) -> None:
            self.outcome = self._outcome()
            self._show_blame(complaint)

        self.inquire(lambda: inquire_run(pattern, **given.arguments), "outcome", show, fail)

    def do_prove(self, stamp: int) -> None:
        self._check(stamp)
        blame = self._trail.found[self._version].blame
        self._trail.add(blame.proof, Change(is_proof=True))
        self._go_forward()
        self.keep_still()

    def inquire(
        self,
        prepare: Callable[[], Inquiry[Any]],
        trait: str,
        then: Callable[[Any], None],
        fail: Callable[[str], None],
    ) -> None:
        """Search in the background. `then` gets the answer, or `fail` the reason why there is none."""

        def show(handle: Handle) -> None:
            try:
                answer = inquiry.answer_of(handle)
            except Exception as error:
                fail(describe(error))
            else:
                then(answer)

        try:
            inquiry = prepare()
        except (TypeError, ValueError) as error:
            fail(str(error))
        else:
            self.run_job(inquiry.start(), trait, show)

    def may_blame(self) -> bool:
        return self._trail.pattern is not None

    def _show_blame(self, complaint: str = "") -> None:
        found = self._trail.found.get(self._version)
        self.blame = {
            "possible": self.may_blame(),
            "asks": not (self._trail.source or "expected" in self._options),
            "text": printable(complaint or (found.blame._story_.verdict if found else "")),
            "proof": bool(found and found.blame.call),
        }

    # Showing

    def run_job(self, handle: Handle, trait: str, then: Callable[[Handle], None]) -> None:
        """Show its progress in this trait until it has ended."""
        self._under_way = handle, Progress(handle.record), trait, then
        self.follow(handle)

    def paint(self, run: BackgroundRun) -> None:
        _, progress, trait, _ = self._under_way
        progress.look()
        setattr(self, trait, progress.html(run.elapsed()))

    def finish(self, run: BackgroundRun) -> None:
        handle, _, trait, then = self._under_way
        setattr(self, trait, "")
        then(handle)

    def _go_forward(self) -> None:
        self._trail.at += 1
        self._show_version(self._call and self._trail.version.later.get(self._call))

    def _show_version(self, call: Call | None) -> None:
        trail, version = self._trail, self._trail.version
        if found := trail.found.get(version):
            version.flag(flags_of(found.blame._story_))
        self.show_version(version, call, title=trail.title, editable=trail.pattern is not None)
        self.doubt = None
        if trail.at and isinstance(error := version.result.error, UnsafeRerunError):
            self._hold(Change(), error)  # it came up only as the rerun went on
        self.history = trail.pattern and {
            "undo": trail.at > 0,
            "redo": trail.at + 1 < len(trail.versions),
            "code": printable(trail.code()),
            "typed": trail.change.typed,
        }
        self.outcome = self._outcome()
        self._show_blame()

    def _outcome(self) -> str:
        version = self._version
        root, changes, parts = version.root, version.changes, []
        if found := self._trail.found.get(version):
            story = found.blame._story_
            parts += [
                div(f"<b>{esc(story.verdict)}</b>"),
                *grounds(story),
                div(dim(spending(found.blame.usage))),
            ]
        error = (
            box(root.status, div(esc(shorten(error_text(root), 2000)), kind="error")) if root.error else ""
        )
        warnings = [box("timeout", esc(each)) for each in version.warnings]
        parts += [diff_heading(changes), error, *warnings, *change_boxes(changes)] if changes else [error]
        return "".join(parts)

    def still(self) -> str:
        version, code = self._version, self._trail.code()
        if not version.list.rows:
            return panel(self.heading["html"])
        graph = picture(version.map_of(version.root).svg)
        shown = self._outcome() if self._trail.at else self._outcome() + self.detail(_STILL_MESSAGE)
        return panel(self.heading["html"], graph, code and pre(code, _CODE), div(shown, kind="turn"))


def _who(row: Placed) -> str:
    return line(row.name) + ("" if row.item is None else f" of item {line(row.item, 30)}")


def _read(text: str, is_json: bool) -> Any:
    try:
        return json.loads(text) if is_json else text
    except ValueError as error:
        raise ValueError(f"This is not JSON: {error}. Mend it, or untick JSON to give it as text.") from None


def check_options(blame: Callable[..., Any], options: Mapping[str, Any]) -> None:
    known = list(inspect.signature(blame).parameters)[2:]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"explore() has no argument {unknown[0]!r}. For blame it takes: {', '.join(known)}.")


def explore(result: RecordViews, pattern: Any, options: Mapping[str, Any]) -> Explorer:
    if (pattern is not None or options) and not (isinstance(pattern, Step) and isinstance(result, Result)):
        raise TypeError("To edit a run, call explore(pattern) on its Result, with the step that ran.")
    check_options(Step.blame, options)
    trail = Trail(result, pattern)
    first = trail.version
    explorer = Explorer(f"<Inspector of {first.root.name}: {count(len(first.list.rows), 'call')}>", options)
    explorer.open_run(trail)
    return explorer
