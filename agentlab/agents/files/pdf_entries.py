"""What was filled in, ticked or noted on a PDF's page. None of it is part of the page's own text."""

import html
import re
from collections.abc import Iterator
from typing import Any

from agentlab.agents.files.pdf_page import Printed, lookup

_HIDDEN = 2 | 32  # an annotation's flags: hidden, or not for the screen
_PASSWORD, _RADIO, _PUSH_BUTTON = 1 << 13, 1 << 15, 1 << 16  # a field's flags
_DEEPEST_FIELD = 50  # a damaged field may be its own parent
_NOT_TICKED = "not ticked"
# These say something even without words.
_MARKS = {
    "/Highlight": "Highlighted",
    "/Underline": "Underlined",
    "/Squiggly": "Underlined",
    "/StrikeOut": "Struck out",
    "/Redact": "Marked for redaction",
    "/Ink": "Drawn by hand, and not shown here",
    "/Stamp": "Stamp",
    "/FileAttachment": "Attached file, not shown here",
}
_WITH_WORDS = {"/FreeText": "Typed onto the page", "/Watermark": "Watermark", "/Caret": "Inserted"}


def entries(page: Any, printed: Printed) -> list[str]:
    """A line for each, from the top of the page. A form that nobody has touched has none."""
    found = []
    for note in (each.get_object() for each in lookup(page, "/Annots") or ()):
        kind = lookup(note, "/Subtype")
        if kind in (None, "/Link", "/Popup") or int(lookup(note, "/F") or 0) & _HIDDEN:
            continue
        what, said = _field(page, note) if kind == "/Widget" else _remark(page, note)
        if said or kind in _MARKS:
            corners = [float(each.get_object()) for each in lookup(note, "/Rect") or ()] or [0.0] * 4
            left, (bottom, top) = min(corners[::2]), sorted(corners[1::2])
            marks_words = "/QuadPoints" in note
            place = printed.lines(bottom, top) if marks_words else printed.around(left, bottom, top)
            head = ", ".join(filter(None, [what, place]))
            found.append((-round(top), left, f"[{head}: {said}]" if said else f"[{head}]", said))
    return [line for _, _, line, _ in sorted(found)] if any(each[3] != _NOT_TICKED for each in found) else []


def _remark(page: Any, note: Any) -> tuple[str, str]:
    kind = note["/Subtype"]
    said = _text(lookup(note, "/Contents"))
    said = said or html.unescape(" ".join(re.sub("<[^<>]*>", " ", _text(lookup(note, "/RC"))).split()))
    said = said or _shown(page, note) or (_text(lookup(note, "/Name")) if kind == "/Stamp" else "")
    return _MARKS.get(kind) or _WITH_WORDS.get(kind, "Comment"), said


def _field(page: Any, widget: Any) -> tuple[str, str]:
    family = list(_with_parents(widget))

    def inherited(key: str) -> Any:
        return next((found for each in family if (found := lookup(each, key)) is not None), None)

    name = ".".join(filter(None, (_text(lookup(each, "/T")) for each in reversed(family))))
    what = f'Field "{_text(inherited("/TU")) or name}"'
    kind, flags, value = inherited("/FT"), int(inherited("/Ff") or 0), inherited("/V")
    options = [each.get_object() for each in inherited("/Opt") or ()]
    if kind == "/Sig":
        return what, "signed" if value else ""
    if kind == "/Btn":
        # What the box shows, else the field's value if it is this box's own.
        states = lookup(widget, "/AP", "/N")
        state = _text(lookup(widget, "/AS") or (value if not states or value in states else None))
        if flags & _PUSH_BUTTON or state in ("", "Off"):
            return what, "" if flags & (_PUSH_BUTTON | _RADIO) else _NOT_TICKED
        if state.isdecimal() and int(state) < len(options):
            state = _text(options[int(state)])
        is_one_of_many = flags & _RADIO or state not in ("Yes", "On", "1")
        return what, f"ticked ({state})" if is_one_of_many else "ticked"
    if flags & _PASSWORD:
        return what, "(a password)" if value else ""
    # A choice may have one text for programs and another for people.
    labels = {_text(each[0]): _text(each[-1]) for each in options if isinstance(each, list) and each}
    chosen = map(_text, value if isinstance(value, list) else [value])
    return what, ", ".join(labels.get(each, each) for each in chosen) or _shown(page, widget)


def _with_parents(field: Any) -> Iterator[Any]:
    for _ in range(_DEEPEST_FIELD):
        yield field
        if not (field := lookup(field, "/Parent")):
            return


def _shown(page: Any, note: Any) -> str:
    """The words in its appearance, for programs that write them nowhere else."""
    appearance = lookup(note, "/AP", "/N")
    return page.extract_xform_text(appearance).strip() if hasattr(appearance, "get_data") else ""


def _text(value: Any) -> str:
    from pypdf.generic import NameObject, create_string_object

    value = None if value is None else value.get_object()
    if hasattr(value, "get_data"):  # a long text may be a stream
        value = create_string_object(value.get_data())
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = (
        value[1:]
        if isinstance(value, NameObject)
        else str(value)
        if isinstance(value, str | int | float)
        else ""
    )
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()
