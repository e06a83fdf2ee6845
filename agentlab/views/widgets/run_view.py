"""A widget that follows one background run at a time, with Stop and the questions of a `Human`."""

import contextvars
import itertools
import threading
import time
from typing import Any

from agentlab.record.questions import Question
from agentlab.record.recording import BackgroundRun
from agentlab.views.widgets.view import View, shared
from agentlab.views.words.wording import printable

_PAUSE = 0.15  # the least seconds between two paints
_MOST_BUTTONS = 30
_numbers = itertools.count(1)


class RunView(View):
    running = shared(0)  # the number of the run under way
    question = shared(None)  # the oldest that is open

    _run: BackgroundRun | None = None

    def paint(self, run: BackgroundRun) -> None:
        """Show how far the run has got."""
        raise NotImplementedError

    def finish(self, run: BackgroundRun) -> None:
        """Show how the run ended. It may follow another."""
        raise NotImplementedError

    def follow(self, run: BackgroundRun) -> None:
        with self.changing():
            self._run, self.running = run, next(_numbers)
            self._look(run)
        context = contextvars.copy_context()
        threading.Thread(
            target=context.run, args=(self._watch, run), name="agentlab-view", daemon=True
        ).start()

    def _watch(self, run: BackgroundRun) -> None:
        pause = _PAUSE
        while not run.wait(pause):
            began = time.thread_time()
            with self.changing():
                self._look(run)
            # Painting holds the interpreter's lock, so it gets at most a twentieth of the time.
            pause = max(_PAUSE, 20 * (time.thread_time() - began))
        with self.changing():
            self._run, self.running, self.question = None, 0, None
            self.finish(run)
            self.keep_still()

    def _look(self, run: BackgroundRun) -> None:
        self.paint(run)
        questions = run.questions
        self.question = _shown(questions[0], len(questions) - 1) if questions else None

    def do_stop(self, run: int) -> None:
        if self._run and run == self.running:
            self._run.cancel()

    def do_answer(self, question: str, text: str = "", choice: int | None = None) -> None:
        run = self._run
        asked = next((each for each in (run.questions if run else ()) if each.id == question), None)
        if run is None or asked is None:
            raise ValueError("That question was no longer open, so this answer was not used.")
        if asked.at_prompt:  # the cell would go on waiting there
            raise ValueError("A cell is waiting for this run. Answer at the prompt below that cell.")
        asked.answer(text if choice is None else asked.choices[choice])
        self._look(run)


def _shown(question: Question, more: int) -> dict[str, Any]:
    choices = question.choices if len(question.choices) <= _MOST_BUTTONS else ()
    return {
        "id": question.id,
        "asker": printable(question.asker),
        "text": printable(question.text),
        "choices": [printable(choice) for choice in choices],
        "atPrompt": question.at_prompt,
        "more": more,
    }
