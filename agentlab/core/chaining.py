"""How the links of a `Chain` feed one another, where a template may name any earlier link."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from agentlab.core.frame import current_frame
from agentlab.core.result import Derived, Result, unwrap
from agentlab.core.structure import Structure
from agentlab.record.fields import declared_fields, reach_in_shape, required
from agentlab.record.template import Template
from agentlab.record.writer import write


class Runnable(Protocol):
    """What a chain needs of a step."""

    name: str

    def graph_identity(self) -> object: ...

    def accept_run_input(self, input: Any) -> Any: ...

    async def arun(self, input: Any) -> Result: ...


Link: TypeAlias = Runnable | Template


def check_templates(links: Sequence[Link]) -> None:
    earlier: dict[str, set[int]] = {}  # the different steps of each name
    for position, link in enumerate(links):
        if not isinstance(link, Template):
            earlier.setdefault(link.name.strip(), set()).add(id(link.graph_identity()))
            continue
        known = ["input", *["output"] * bool(position), *earlier]
        if complaint := link.complaint(known):
            raise ValueError(f"{complaint} A template can name only the links before it in its own chain.")
        if not (named := _named(link, known)):
            raise TypeError(
                f"The str {link.text[:40]!r} is neither a step nor a template, which needs a field such as "
                f"{{{'output' if position else 'input'}}}. As it is, it would drop all that came before."
            )
        for name in named - {"input", "output"}:
            if len(earlier.get(name, ())) > 1:
                raise ValueError(f"{{{name}}} could mean any of several links. Give each its own name.")
    _check_paths(links)


def _named(template: Template, known: Collection[str]) -> set[str]:
    return {field.name for field in template.fields(known).values()}


def _templates(links: Sequence[Link]) -> Iterator[tuple[Template, dict[str, Link | None]]]:
    """Each template with the links that it can name. None is the chain's input."""
    known: dict[str, Link | None] = {"input": None, "output": None}
    for link in links:
        if isinstance(link, Template):
            yield link, known
        else:
            known = known | {link.name.strip(): link, "input": None}
        known = known | {"output": link}


def shape_of(link: object) -> Any:
    """What is known of a step's output before it runs, as `reach_in_shape` takes it."""
    if isinstance(link, Template):
        return str
    if hasattr(link, "_output_shape_"):
        return link._output_shape_()
    if hasattr(link, "output_type") and getattr(link, "handoffs", None) == []:
        return link.output_type or str
    returns = getattr(getattr(link, "function", None), "__annotations__", {}).get("return")
    return returns if declared_fields(required(returns)) else None


def chains_of(step: Runnable) -> list[Sequence[Link]]:
    """The chains that all get the step's input. A step that is none counts as a chain of one link."""
    return step._chains_() if hasattr(step, "_chains_") else [[step]]


def _check_paths(links: Sequence[Link]) -> None:
    for template, known in _templates(links):
        if template.has_paths:
            shapes = {name: shape_of(link) for name, link in known.items()}
            template.look_up(shapes, template.fields(known), reach_in_shape)


def check_input(links: Sequence[Link], input: Any) -> None:
    """Refuse an input that lacks a field which a template reads, before the links ahead of it are paid for."""
    for template, known in _templates(links):
        if template.has_paths:
            fields = {braced: each for braced, each in template.fields(known).items() if each.name == "input"}
            template.look_up({"input": input}, fields)


def paths_read(links: Sequence[Link]) -> set[str] | None:
    """The paths by which the chain reads its input. None if it passes on the whole."""
    paths = {
        field.path
        for template, known in _templates(links)
        for field in template.fields(known).values()
        if known[field.name] is None
    }
    return paths if isinstance(links[0], Template) and "" not in paths else None


def structure_of(links: Sequence[Link]) -> Structure:
    """A template is no node: the links that it names feed the next step directly."""
    steps: list[Runnable] = []
    edges: list[tuple[int | None, int]] = []
    feeders: dict[str, list[int | None]] = {"input": [None], "output": [None]}  # None is the chain's input
    for link in links:
        if isinstance(link, Template):
            names = _named(link, feeders)
            named = (feeder for name, each in feeders.items() if name in names for feeder in each)
            feeders["output"] = list(dict.fromkeys(named))
        else:
            edges += [(feeder, len(steps)) for feeder in feeders["output"]]
            feeders |= {link.name.strip(): [len(steps)], "input": [None], "output": [len(steps)]}
            steps.append(link)
    return Structure(
        steps,
        links=[edge for edge in edges if edge[0] is not None],
        first=[target for feeder, target in edges if feeder is None],
        last=[feeder for feeder in feeders["output"] if feeder is not None],
    )


async def run_links(links: Sequence[Link], input: Any) -> Any:
    chain = current_frame().call
    write(chain, needs_all=True)
    if any(isinstance(link, Template) and link.has_paths for link in links):
        _check_paths(links)  # again, since a link may have been replaced
        check_input(links, input)
    given = Derived(input, chain.sources)
    values: dict[str, Any] = {"input": given, "output": input}
    takes_run_input = False
    for link in links:
        if isinstance(link, Template):
            names = _named(link, values)
            named = {name: unwrap(value) for name, value in values.items() if name in names}
            text = link.substitute({name: value for name, (value, _) in named.items()})
            sources = dict.fromkeys(source for _, each in named.values() for source in each)
            values["output"] = Derived(text, tuple(sources))
            takes_run_input = "input" in named and not given.sources
            continue
        result = await link.arun(values["output"])
        if takes_run_input:  # the run's input is no call, so it cannot stand among the sources
            for call in result.record.walk():
                write(call, inlet=call.marks.inlet or call.sources == result.record.sources)
        values |= {link.name.strip(): result, "input": given, "output": result}
        takes_run_input = False
    return values["output"]
