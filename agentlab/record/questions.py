"""A question that a run has put to a person, while it waits for the answer."""

import contextlib
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field


@dataclass(eq=False)
class Question:
    """`asker` is the name of the `Human`. `choices` are the answers to offer as buttons."""

    asker: str
    text: str
    choices: Sequence[str] = ()
    id: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)  # what a widget's answer names
    at_prompt: bool = field(default=False, repr=False)  # a cell is waiting in `input()` for the answer
    _reply_: "Future[str]" = field(default_factory=Future, repr=False)

    @property
    def open(self) -> bool:
        return not self._reply_.done()

    def answer(self, text: str) -> None:
        """Give the answer, from any thread. Only the first one counts."""
        with contextlib.suppress(InvalidStateError):
            self._reply_.set_result(text)

    def ask_at_prompt(self) -> None:
        """Ask with `input()`, which Jupyter serves only on the thread of a running cell."""
        if not self.open:
            return
        self.at_prompt = True
        try:
            self.answer(input("\n".join(filter(None, [self.text, f"{self.asker}> "]))))
        except Exception as error:
            with contextlib.suppress(InvalidStateError):
                self._reply_.set_exception(error)
        finally:
            self.at_prompt = False
