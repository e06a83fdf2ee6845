"""Step: one input in, one output out. Agents and patterns are steps, and functions become them."""

import functools
import inspect
import warnings
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from agentlab.core.adjusting import adjustable
from agentlab.core.budget import Budget
from agentlab.core.chaining import Link, check_templates, run_links, shape_of, structure_of
from agentlab.core.checks import check_flag
from agentlab.core.frame import Event, current_frame
from agentlab.core.functions import call_function, function_name, is_async
from agentlab.core.generics import In, Out, Subscriptable
from agentlab.core.input_copies import input_copy
from agentlab.core.interface import StepInterface
from agentlab.core.launch import Handle as Handle
from agentlab.core.launch import run_async, run_blocking, run_streaming
from agentlab.core.planning import plan_with
from agentlab.core.result import Result, derive
from agentlab.core.seam import lab, replay, views
from agentlab.core.structure import Structure
from agentlab.record.calls import Call
from agentlab.record.lambdas import lambda_code
from agentlab.record.template import Template
from agentlab.record.writer import write
from agentlab.store.garbage import full_passes_put_off

if TYPE_CHECKING:
    import networkx
    from matplotlib.axes import Axes

StepLike: TypeAlias = "Step | type[Step] | Callable[[Any], Any]"
_AS_BEFORE: Any = type("AsBefore", (), {"__repr__": lambda self: "as before"})()
NOT_GIVEN: Any = type("NotGiven", (), {"__repr__": lambda self: "not given"})()


class Step(StepInterface, Subscriptable[In, Out]):
    """The base of agents and patterns. Subclass it and write `async def execute(self, input)`.

    A step holds configuration only, so one step can serve many runs at once. A subclass has a row
    in the transcript; one that only arranges other steps can set `kind = "pattern"` to have none.

    name: its name in the transcript and the graph; by default that of its class.
    description: what routers and managers are told about it.

    >>> class Shout(Step):
    ...     async def execute(self, input):
    ...         return input.upper()
    """

    def __init__(self, *, name: str | None = None, description: str | None = None) -> None:
        if name is not None:
            if not isinstance(name, str) or not name.strip():
                raise ValueError(f"A step's name must be some text, not {name!r}.")
            self.name = name
        if description is not None:
            self.description = description

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not is_async(inspect.unwrap(cls.execute)):
            raise TypeError(
                f"{cls.__name__}.execute must be `async def`. For sync code, use a plain function."
            )

    def _planned_(self) -> Call:
        return plan(self)

    def tool_form(self) -> "Step":
        """The step that is called in its place when it stands in an agent's `tools`.

        >>> agent.tool_form().name
        """
        return self

    def run(self, input: In | Result, *, raises: bool = True, budget: Budget | None = None) -> Result[Out]:
        """Run it and wait.

        input: the input, or an earlier `Result`, which stands for its output.
        raises: with False, a failure gives a `Result` whose `.ok` is false.
        budget: a `Budget` for this run.

        >>> agent.run("Why are there tides?").output
        """
        return run_blocking(self, input, raises, budget)

    async def arun(
        self, input: In | Result, *, raises: bool = True, budget: Budget | None = None
    ) -> Result[Out]:
        """`run` for async code. Inside another step, the call joins that run's record.

        input, raises, budget: as for `run`.

        >>> result = await agent.arun("Why are there tides?")
        """
        return await run_async(self, input, raises, budget)

    def stream(
        self, input: Any, *, raises: bool = True, budget: Budget | None = None
    ) -> AsyncGenerator[Event, None]:
        """The run's events as they happen, for `async for`. Closing the stream cancels the run.

        input, raises, budget: as for `run`.

        >>> async for event in agent.stream("Why are there tides?"):
        ...     print(event.type, event.data)
        """
        return run_streaming(self, input, raises, budget)

    def start(self, input: Any, *, budget: Budget | None = None) -> Handle:
        """Run it in the background. The handle has `result()`, `cancel()` and `done()`.

        input, budget: as for `run`.

        >>> handle = panel.start("Why are there tides?")
        """
        return Handle(self, input, budget)

    def rerun(
        self,
        result: Result,
        outputs: Mapping[str, Any] | None = None,
        fresh: Iterable[str] = (),
        *,
        keep: Iterable[str] = (),
        items: Any = None,
        input: Any = _AS_BEFORE,
        raises: bool = True,
        budget: Budget | None = None,
    ) -> Result[Out]:
        """Run this step on the input of an earlier run, and pay only for what is different now.

        A model request, a tool call or a question to a person that is the same as before takes its recorded
        outcome, so no action is done twice. Plain functions run again. The step may have been changed since.

        result: the earlier run, which may have been saved and loaded.
        outputs: outputs to put in place of calls, by a call's id or by a name, which stands for all its
            calls. An exception as the value makes the call fail.
        fresh: ids or names of the calls to make anew. A tool runs again only if it is named itself.
        keep: ids or names of the tools whose recorded results hold, although their code has changed.
        items: for a run with a `MapReduce`, the items to make anew: labels, a boolean Series, or "failed"
            for all that did not succeed. The others keep their recorded outcome, even if the step has changed.
        input: another input, such as a table that has grown.
        raises: with False, a failure gives a `Result` whose `.ok` is false.
        budget: a `Budget` for this run.

        >>> mended = panel.rerun(result, outputs={"critic": "The deck was too light."})
        """
        with full_passes_put_off():
            input, rerun = self._rerun_of(result, outputs, fresh, keep, input, items)
            return _warned(run_blocking(self, input, raises, budget, [rerun]), rerun.warnings)

    async def arerun(
        self,
        result: Result,
        outputs: Mapping[str, Any] | None = None,
        fresh: Iterable[str] = (),
        *,
        keep: Iterable[str] = (),
        items: Any = None,
        input: Any = _AS_BEFORE,
        raises: bool = True,
        budget: Budget | None = None,
    ) -> Result[Out]:
        """`rerun` for async code. Inside another step, the call joins that run's record.

        result, outputs, fresh, keep, items, input, raises, budget: as for `rerun`.

        >>> mended = await panel.arerun(result, fresh=["critic"])
        """
        with full_passes_put_off():
            input, rerun = self._rerun_of(result, outputs, fresh, keep, input, items)
            return _warned(await run_async(self, input, raises, budget, [rerun]), rerun.warnings)

    def _rerun_of(
        self, result: Result, outputs: Any, fresh: Any, keep: Any, input: Any, items: Any = None
    ) -> tuple[Any, Any]:
        return replay.prepare_rerun(
            self, result, outputs, fresh, keep, () if input is _AS_BEFORE else (input,), items
        )

    def replace(self, name: str, step: "StepLike | None" = None, **changes: Any) -> "Step[In, Out]":
        """A copy in which each step of that name is another, or has other settings. This one stays as it is.

        It reaches any depth: routes, judges, tools, handoffs, and the agents that your own functions call.

        name: the member's name, as in the transcript. It may be this step's own.
        step: what takes its place.
        changes: arguments of the member's constructor, such as `instructions`, `model` or `examples`, or
            options of its model, such as `temperature`.

        >>> desk.replace("writer", instructions="Be brief.").rerun(result)
        """
        return replay.replace_in([self], name, step, changes)[0]

    def blame(
        self,
        result: Result,
        expected: Any = NOT_GIVEN,
        *,
        score: Any = "exact",
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
    ) -> "lab.Blame":
        """Find the call at which a wrong or failed run of this step went wrong.

        It changes one call, reruns what follows and scores the outcome. It starts no action and asks nobody.
        The answer has the culprit's `.call` and `.agent`, or None, and the rerun that is the `.proof`.

        result: the run, which may have been saved and loaded.
        expected: the right output. Without it or `score`, right means that the run does not fail.
        score: as in `evaluate`. An output is right if it scores True, or 1 or more.
        truth: the true outputs of calls, by name or id, to try in their place.
        helper: a stronger model to try in each model's place. It finds a member that is wrong every time.
        tries: the most times that one change is tried.
        budget: a `Budget` for the search. When it is used up, or on an interrupt, you get what was found so far.

        >>> desk.blame(result, expected="42").agent
        """
        return lab.inquire_run(self, result, expected, score, truth, helper, tries, budget).run()

    async def ablame(
        self,
        result: Result,
        expected: Any = NOT_GIVEN,
        *,
        score: Any = "exact",
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
    ) -> "lab.Blame":
        """`blame` for async code.

        result, expected, score, truth, helper, tries, budget: as for `blame`.

        >>> found = await desk.ablame(result, expected="42")
        """
        return await lab.inquire_run(self, result, expected, score, truth, helper, tries, budget).arun()

    def recover(self, fn: StepLike, *, name: str = "recover", description: str | None = None) -> "Step":
        """A step that gives `fn(exception)` when this one fails.

        fn: a function or step that gets the exception.
        name: the new step's name.
        description: what routers and managers are told about it; by default the same as about this step.

        >>> agent.recover(lambda error: "No answer.").run(question)
        """
        return _Rescue(self, as_step(fn), gets_error=True, name=name, description=description)

    def fallback(self, other: StepLike, *, name: str = "fallback", description: str | None = None) -> "Step":
        """A step that runs `other` on the same input when this one fails.

        other: the step to try next. To go on after a poor answer too, use `Cascade`.
        name: the new step's name.
        description: what routers and managers are told about it; by default the same as about this step.

        >>> hosted.fallback(local).run(question)
        """
        return _Rescue(self, as_step(other), gets_error=False, name=name, description=description)

    def __rshift__(self, other: "StepLike | str") -> "Chain":
        return _then(self, other)

    def __rrshift__(self, other: "StepLike | str") -> "Chain":
        return _then(other, self)

    @property
    def graph(self) -> "networkx.DiGraph":
        """The structure before any run, in the form of `result.graph`."""
        return views.networkx_graph(plan(self))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the structure before any run.

        ax: the matplotlib axes to draw on; by default those of a new figure.

        >>> panel.plot()
        """
        return views.plot_graph(plan(self), ax)

    def to_mermaid(self) -> str:
        """The structure as Mermaid text.

        >>> print(panel.to_mermaid())
        """
        return views.mermaid(plan(self))

    def _repr_html_(self) -> str:
        return views.card(plan(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lstrip('_')} {self.name!r}>"


def _warned(result: Result, remarks: Callable[[Result], list[str]]) -> Result:
    for remark in remarks(result):
        warnings.warn(remark, stacklevel=3)
    return result


class Function(Step):
    def __init__(
        self, function: Callable[[Any], Any], *, name: str | None = None, description: str | None = None
    ) -> None:
        self.function = function
        self._async = is_async(function)
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.__doc__ = inspect.getdoc(inner) if inspect.isroutine(inner) else None
        super().__init__(name=function_name(function) if name is None else name, description=description)
        self.description = description or self.__doc__
        self._code = lambda_code(inner)

    def describe_plan(self, call: Call) -> None:
        write(call, code=self._code)

    async def execute(self, input: Any) -> Any:
        if self._code:
            write(current_frame().call, code=self._code)
        return await (
            self.function(input_copy(input)) if self._async else call_function(self.function, input)
        )

    def graph_identity(self) -> object:
        if self._copied_from_ or self.name != function_name(self.function):
            return super().graph_identity()
        return self.function

    def _code_(self) -> Any:
        return self.function


class _Fresh(Step):
    """A Step subclass given as the class: each call gets an instance of its own."""

    def __init__(self, cls: type[Step]) -> None:
        try:
            inspect.signature(cls).bind()
        except TypeError:
            raise TypeError(f"{cls.__name__} needs arguments: give an instance, not the class.") from None
        name = getattr(cls, "name", cls.__name__)
        super().__init__(name=name, description=cls.description or cls.__doc__)
        self.cls, self.kind, self.read_only = cls, cls.kind, cls.read_only

    async def execute(self, input: Any) -> Any:
        return await self.cls().execute(input_copy(input))

    def structure(self) -> Structure | None:
        return None if self.cls.structure is Step.structure else self.cls().structure()

    def graph_identity(self) -> object:
        return self.cls

    def _code_(self) -> Any:
        return self.cls.execute


def is_step(thing: Any) -> bool:
    """A `Step` or a subclass, as opposed to a plain function."""
    return isinstance(thing, Step) or (isinstance(thing, type) and issubclass(thing, Step))


def as_step(thing: Any) -> Step:
    if isinstance(thing, Step):
        return thing
    if isinstance(thing, type) and issubclass(thing, Step):
        return _Fresh(thing)
    if callable(thing):
        return Function(thing)
    raise TypeError(
        f"Expected an Agent, a pattern, a function or a Step subclass, not the {type(thing).__name__} "
        f"{str(thing)[:40]!r}."
    )


def as_steps(things: Iterable[Any], what: str) -> list[Step]:
    return [as_step(thing) for thing in _listed(things, what)]


def _listed(things: Iterable[Any], what: str) -> list[Any]:
    if isinstance(things, str | Mapping) or not isinstance(things, Iterable):
        raise TypeError(f"{what} must be a list of steps, not a {type(things).__name__}.")
    steps = list(things)
    if not steps:
        raise ValueError(f"{what} is empty. Give at least one step.")
    return steps


@overload
def step(
    function: Callable[[Any], Any],
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
) -> Step: ...
@overload
def step(
    function: None = None, *, name: str | None = None, description: str | None = None, read_only: bool = False
) -> Callable[[Callable[[Any], Any]], Step]: ...
def step(
    function: Any = None, *, name: str | None = None, description: str | None = None, read_only: bool = False
) -> Any:
    """Make a function, sync or async, a step. Use it as `@step`, `@step(name=...)` or `step(fn)`.

    The steps that it calls join its record, so a pattern of your own gets transcript and graph.

    function: a function of one input, or a `Step` subclass.
    name: its name in the transcript and the graph; by default the function's.
    description: what routers and managers are told about it; by default the function's docstring.
    read_only: says that, as an agent's tool or a part of one, it changes nothing. See `Tool`.

    >>> step(str.upper, name="shout").run("tides").output
    """
    if function is None:
        return functools.partial(step, name=name, description=description, read_only=read_only)
    if not callable(function):
        raise TypeError(f"step() takes a function, not {function!r}. For a name, write step(name=...).")
    check_flag("read_only", read_only)
    made: Step
    if isinstance(function, type) and issubclass(function, Step):
        made = _Fresh(function)
        Step.__init__(made, name=name, description=description)
    else:
        made = Function(function, name=name, description=description)
    made.read_only = made.read_only or read_only
    return made


@adjustable
class Chain(Step):
    """Steps in a row: each output is the next input. `a >> b` makes one too.

    steps: the links. A string among them is a template for the next link's input: `{input}` is the
        chain's input, `{output}` the previous link's output, and `{name}` the output of the earlier link
        of that name. `{input.city}` or `{reader.urgency}` reaches into a row, a dict or a typed output.
        Other braces stay, and a `{word}` that names nothing is a `ValueError`.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> Chain([researcher, "Question: {input}\\nNotes: {researcher}", writer]).run("Why are there tides?")
    """

    kind = "pattern"

    def __init__(
        self, steps: Iterable["StepLike | str"], *, name: str | None = None, description: str | None = None
    ) -> None:
        super().__init__(name=name, description=description)
        self.steps: list[Link] = [
            Template(link) if isinstance(link, str) else as_step(link) for link in _listed(steps, "The chain")
        ]
        check_templates(self.steps)

    def _arguments_(self) -> dict[str, Any]:
        return {"steps": [link.text if isinstance(link, Template) else link for link in self.steps]}

    def _chains_(self) -> list[list[Link]]:
        return [self.steps]

    def _output_shape_(self) -> Any:
        return shape_of(self.steps[-1])

    async def execute(self, input: Any) -> Any:
        return await run_links(self.steps, input)

    def structure(self) -> Structure:
        return structure_of(self.steps)

    def accept_run_input(self, input: Any) -> Any:
        first = self.steps[0]
        return input if isinstance(first, Template) else first.accept_run_input(input)


def _then(first: "StepLike | str", second: "StepLike | str") -> Chain:
    later = _links(second)
    # Opened up, a chain's templates would read another `{input}` than the one that it is given.
    whole = isinstance(second, Chain) and any(isinstance(link, str) for link in later)
    return Chain([*_links(first), *([second] if whole else later)])


def _links(thing: "StepLike | str") -> list[Any]:
    if (
        type(thing) is Chain
        and thing.name == "Chain"
        and thing.description is None
        and not thing._interceptors_
        and not (thing._replacements_ and thing._replacements_.awaited)
    ):
        links, carried = thing._arguments_()["steps"], thing._replacements_
        return [carried.handed_to(link) if carried and isinstance(link, Step) else link for link in links]
    return [thing]


@adjustable
class _Rescue(Step):
    kind = "pattern"

    def __init__(
        self, first: Step, second: Step, *, gets_error: bool, name: str, description: str | None
    ) -> None:
        super().__init__(name=name, description=description or first.description_for_models())
        self.first, self.second, self.gets_error = first, second, gets_error
        self._own_description = description

    def _arguments_(self) -> dict[str, Any]:
        told = self.description != self.first.description_for_models()
        return {"description": self.description if told else self._own_description}

    async def execute(self, input: Any) -> Any:
        tried = await self.first.arun(input, raises=False)
        if tried.ok:
            return tried
        return await self.second.arun(derive(tried.error, tried) if self.gets_error else input)

    def structure(self) -> Structure:
        return Structure([self.first, self.second], links=[(0, 1)], first=[0], last=[0, 1])


def plan(step: StepInterface, actors: dict[int, Any] | None = None) -> Call:
    """A record of calls with status "planned". The rows that take the input are marked `inlet`."""
    return plan_with(as_step, step, actors)
