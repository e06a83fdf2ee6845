"""All that a run asks of a step. Built-in patterns and users' own override the same methods."""

from collections.abc import Sequence
from typing import Any, Self

from agentlab.core.structure import Structure
from agentlab.record.calls import Call


class _ClassName:
    """The default name, also for subclasses that never call `Step.__init__`."""

    def __get__(self, step: object, owner: type) -> str:
        if step is None:
            raise AttributeError("name")
        return owner.__name__


class StepInterface:
    name: str = _ClassName()  # type: ignore[assignment]
    description: str | None = None
    kind: str = "function"
    read_only: bool = False  # as a tool it changes nothing, so a rerun may run it again
    _interceptors_: Sequence[Any] = ()  # for its own calls alone, as from `faulty`
    _replacements_: Any = None  # from `replace`: they swap the steps that its code calls
    _copied_from_: "Self | None" = None  # such a copy is the same node of the graph

    async def execute(self, input: Any) -> Any:
        """Do the work. Call other steps with `await other.arun(...)`.

        input: a plain value; a `Result` that was passed in has been replaced by its output.

        >>> async def execute(self, input):
        ...     return await self.editor.arun(await self.writer.arun(input))
        """
        raise NotImplementedError(f"{type(self).__name__} needs `async def execute(self, input)`.")

    def structure(self) -> Structure | None:
        """The steps inside this one and how they connect, for the picture before a run.

        >>> def structure(self):
        ...     return Structure.sequence(self.writer, self.editor)
        """
        return None

    def description_for_models(self) -> str:
        """What a router or a manager is told about this step.

        >>> billing.description_for_models()
        """
        return self.description or ""

    def graph_identity(self) -> object:
        """The object whose calls make one node of the graph. A wrapper gives that of what it wraps.

        >>> def graph_identity(self):
        ...     return self.inner.graph_identity()
        """
        return self._copied_from_.graph_identity() if self._copied_from_ else self

    def accept_run_input(self, input: Any) -> Any:
        """Prepare a run's input while still on the caller's thread, to which a database cursor may be bound.

        input: as it was given to `run`.

        >>> def accept_run_input(self, input):
        ...     return list(input)
        """
        return input

    def accept_edit(self, output: Any) -> Any:
        """Turn what a rerun's `outputs=` gives for this step into its output. Runs in place of `execute`.

        output: the value that the user gave.

        >>> def accept_edit(self, output):
        ...     return Verdict.model_validate(output)
        """
        return output

    def _code_(self) -> Any:
        """The function whose fingerprint tells this step from another version of it."""
        return self.execute

    def _planned_(self) -> Call:
        """Its record before any run."""
        raise NotImplementedError

    def describe_plan(self, call: Call) -> None:
        """Add to the picture before a run, as an agent adds its model.

        call: the step's planned call, to be written to.

        >>> def describe_plan(self, call):
        ...     call.model = "my-classifier"
        """
