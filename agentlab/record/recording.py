"""The read interface: all that views and the lab need of a result, a session or a run under way."""

from typing import Protocol

from agentlab.record.calls import Call
from agentlab.record.questions import Question


class Recording(Protocol):
    @property
    def record(self) -> Call:
        """The outermost call."""

    @property
    def began(self) -> float:
        """The Unix time from which the record's times count."""


class BackgroundRun(Protocol):
    @property
    def record(self) -> Call:
        """The outermost call, which is still growing."""

    @property
    def questions(self) -> list[Question]:
        """What it waits for a person to answer."""

    def elapsed(self) -> float:
        """The time now, on the record's clock."""

    def done(self) -> bool: ...

    def wait(self, timeout: float) -> bool: ...

    def cancel(self) -> None: ...
