"""How the links of a `Chain` feed one another, where a template may name any earlier link."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from agentlab.core.frame import current_frame
from agentlab.core.result import Derived, Result, unwrap
from agentlab.core.structure import Structure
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
        if link.names.isdisjoint(known):
            raise TypeError(
                f"The str {link.text[:40]!r} is neither a step nor a template, which needs a field such as "
                f"{{{'output' if position else 'input'}}}. As it is, it would drop all that came before."
            )
        for name in link.names - {"input", "output"}:
            if len(earlier.get(name, ())) > 1:
                raise ValueError(f"{{{name}}} could mean any of several links. Give each its own name.")


def structure_of(links: Sequence[Link]) -> Structure:
    """A template is no node: the links that it names feed the next step directly."""
    steps: list[Runnable] = []
    edges: list[tuple[int | None, int]] = []
    feeders: dict[str, list[int | None]] = {"input": [None], "output": [None]}  # None is the chain's input
    for link in links:
        if isinstance(link, Template):
            named = (feeder for name, each in feeders.items() if name in link.names for feeder in each)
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
    given = Derived(input, chain.sources)
    values: dict[str, Any] = {"input": given, "output": input}
    takes_run_input = False
    for link in links:
        if isinstance(link, Template):
            named = {name: unwrap(value) for name, value in values.items() if name in link.names}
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
