"""What a `Human` is asked during a background run, with buttons and a box for the answer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from agentlab.record.questions import Question
from agentlab.views.cards.markup import esc
from agentlab.views.widgets.parts import after_typing, button, on_enter
from agentlab.views.words.wording import count, printable

_MOST_BUTTONS = 30
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;max-height:24em;overflow:auto;line-height:1.4"
_FRAME = {"border": "1px solid var(--jp-warn-color1, #f57c00)", "padding": "0.5em", "margin": "0.3em 0"}


class QuestionBox:
    """Shows the oldest open question in `.widget`, which is empty while there is none."""

    def __init__(self, on_answer: Callable[[], None] = lambda: None) -> None:
        self.widget = ipywidgets.VBox()
        self._on_answer = on_answer
        self._shown: Question | None = None
        self._title = ipywidgets.HTML()

    def show(self, questions: Sequence[Question]) -> None:
        waiting = [question for question in questions if question.open]
        first = waiting[0] if waiting else None
        if first:
            more = f" ({count(len(waiting) - 1, 'more question')} after this)" if waiting[1:] else ""
            self._title.value = f"A question for <b>{esc(first.asker)}</b>{more}"
        if first is not self._shown:
            self._shown = first
            self.widget.children = [self._form(first)] if first else []

    def _form(self, question: Question) -> Any:
        """Each question has controls of its own, so that a late second click cannot answer the next."""

        def answer(text: str) -> None:
            if question.open and text.strip():
                question.answer(text)
                for control in controls:
                    control.disabled = True
                self._on_answer()

        box = ipywidgets.Text(placeholder="Type an answer and press Enter", layout={"flex": "1 1 12em"})
        submit = after_typing(lambda: answer(box.value))
        on_enter(box, submit)
        choices = question.choices if len(question.choices) <= _MOST_BUTTONS else ()
        controls = [
            *(button(printable(choice), functools.partial(answer, choice)) for choice in choices),
            box,
            button("Answer", submit, button_style="primary"),
        ]
        text = ipywidgets.HTML(
            f'<div class="tex2jax_ignore mathjax_ignore" style="{_TEXT}">{esc(question.text)}</div>'
        )
        row = ipywidgets.Box(controls, layout={"flex_flow": "row wrap"})
        return ipywidgets.VBox([self._title, text, row], layout=_FRAME)
