"""A yes-or-no test as a decision, so that the record says why a pattern went on or stopped."""

from collections.abc import Mapping
from typing import Any

from agentlab.agents.decision import Decision
from agentlab.agents.judging import ANSWER, Form
from agentlab.core.authoring import current_call
from agentlab.core.functions import function_name
from agentlab.core.step import Step
from agentlab.core.structure import Structure
from agentlab.patterns._helpers import holds
from agentlab.record.writer import write


def is_judge(test: Any) -> bool:
    """Whether it reads a prompt, as opposed to a function, which takes the bare value."""
    return isinstance(test, Step) and test.kind != "function"


class Check(Decision):
    """Chooses the first of two `labels` if `test` holds for its input, else the second."""

    def __init__(
        self,
        name: str,
        owner: object,
        test: Any,
        labels: tuple[str, str],
        routes: Mapping[str, Step],
        *,
        form: Form[bool] = ANSWER,
    ) -> None:
        super().__init__(name, owner, routes, self._choose, labels=labels, may_refuse=False)
        self.test, self.verdicts, self.form = test, labels, form

    def structure(self) -> Structure | None:
        return Structure([self.test], last=()) if isinstance(self.test, Step) else None

    async def _choose(self, input: Any) -> str:
        if not isinstance(self.test, Step):
            write(current_call().record, by=f"function {function_name(self.test)}")
        return self.verdicts[0 if await holds(self.test, input, self.form) else 1]
