"""Mixture of Agents: layers of proposers, each layer a quorum."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import current_call
from agentlab.core.quorum import ConfiguredTimeout, Directed, Quorum, check_rule, question_of
from agentlab.core.result import derive
from agentlab.core.step import Step, StepLike, as_step, as_steps
from agentlab.core.structure import Structure
from agentlab.record.writer import write

_CONFIGURED = ConfiguredTimeout(30.0)


@dataclass(frozen=True)
class LayerOutput:
    """What an aggregator may return to steer the next layer.

    With a directive, the next proposers get `{"input": result, "directive": directive}`.

    result: the layer's output.
    directive: what the next layer should do with it.

    >>> Layer(drafters, aggregator=lambda quorum: LayerOutput(quorum.succeeded[0], "List the risks."))
    """

    result: Any
    directive: Any = None


class Layer:
    """One layer of a `MoA`: proposers that run at once, and an aggregator of their answers.

    proposers: the steps that answer, each by itself.
    aggregator: a function or Step gets the `QuorumResult`; an Agent gets the question and the numbered
        answers. Without one, the next layer's proposers get all the answers.
    min_success: how many proposers must succeed, or a share such as 0.5. Fewer raise `QuorumError`.
    timeout: seconds for each proposer, or None. `configure(timeout=...)` replaces the default.
    wait: "all" hears everybody; "quorum" goes on as soon as the outcome is certain.

    >>> Layer([historian, engineer, critic], editor, min_success=2)
    """

    def __init__(
        self,
        proposers: Iterable[StepLike],
        aggregator: "StepLike | None" = None,
        min_success: float = 1,
        timeout: float | None = _CONFIGURED,
        wait: str = "all",
    ) -> None:
        self.proposers = as_steps(proposers, "The list of proposers")
        check_rule(min_success, len(self.proposers), timeout, wait)
        self.aggregator = None if aggregator is None else as_step(aggregator)
        self.min_success, self.timeout, self.wait = min_success, timeout, wait

    def __repr__(self) -> str:
        return f"<Layer: {self.min_success} of {[each.name for each in self.proposers]}>"


@adjustable
class MoA(Step):
    """Mixture of Agents: `MoA([Layer(...), Layer(...)])`, or for one layer `MoA(proposers=..., aggregator=...)`.

    `result.quorums` shows how each layer fared.

    layers: the layers in order. Each gets the output of the one before.
    proposers, aggregator, min_success, timeout, wait: those of `Layer`, for a single layer.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> MoA(proposers=[historian, engineer, critic], aggregator=editor, min_success=2).run(question)
    """

    kind = "pattern"

    def __init__(
        self,
        layers: Iterable[Layer] | None = None,
        *,
        proposers: Iterable[StepLike] | None = None,
        aggregator: "StepLike | None" = None,
        min_success: float = 1,
        timeout: float | None = _CONFIGURED,
        wait: str = "all",
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        if layers is None and proposers is not None:
            layers = [Layer(proposers, aggregator, min_success, timeout, wait)]
        elif (proposers, aggregator, min_success, wait) != (
            None,
            None,
            1,
            "all",
        ) or timeout is not _CONFIGURED:
            raise ValueError(
                "Give MoA either a list of layers, or proposers= with that one layer's settings."
            )
        self.layers = list(layers or ())
        if not self.layers or not all(isinstance(layer, Layer) for layer in self.layers):
            raise ValueError("MoA needs a list of Layer(...), or proposers=[...] for a single layer.")
        self._quorums = [
            Quorum(
                each.proposers,
                each.min_success,
                each.timeout,
                each.wait,
                name=f"layer {n}",
                kind="group",
                layer=n,
            )
            for n, each in enumerate(self.layers, 1)
        ]

    def _with_changes_(self, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """A layer's setting is for every layer."""
        layers = changes.pop("layers", arguments["layers"])
        own = {name: changes.pop(name) for name in vars(self.layers[0]) if name in changes}
        if len(layers) > 1 and own.keys() & {"proposers", "aggregator"}:
            raise TypeError(f"{self.name} has several layers. Give layers=, or replace a member by its name.")
        return (
            arguments
            | changes
            | {"layers": [Layer(**vars(each) | own) for each in layers] if own else layers}
        )

    def structure(self) -> Structure:
        pairs = zip(self._quorums, self.layers, strict=True)
        return Structure.sequence(*(part for quorum, layer in pairs for part in (quorum, layer.aggregator)))

    async def execute(self, input: Any) -> Any:
        question = question_of(input)
        write(current_call().record, needs_all=True)
        if len(self.layers) > 1:  # so that the record also knows of layers that it never reached
            rules = [quorum.rule() for quorum in self._quorums]
            write(current_call().record, layers=[[rule.needed, rule.timeout, rule.wait] for rule in rules])
        for quorum, layer in zip(self._quorums, self.layers, strict=True):
            result = await quorum.arun(input)
            result.output.question = question
            if layer.aggregator is not None:
                result = await layer.aggregator.arun(result)
            input = output = result
            if isinstance(result.output, LayerOutput):
                input = output = derive(result.output.result, result)
                if result.output.directive is not None:
                    directed = Directed(input=output.value, directive=result.output.directive)
                    directed.question = question
                    input = derive(directed, result)
        return output
