"""A chooser's examples, and the classifier that was last fitted to them."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from agentlab.agents.learning.examples import by_route, read_examples
from agentlab.agents.learning.scorer import ExampleScorer
from agentlab.models import hub


class Learner:
    def __init__(self, examples: Any, embedder: str | None, threshold: float | None) -> None:
        if not (embedder is None or (isinstance(embedder, str) and embedder.strip())):
            raise TypeError(
                f'embedder must be a name such as "{hub.EMBEDDER}" or "openai/text-embedding-3-small", '
                f"not {embedder!r}."
            )
        if not (threshold is None or (isinstance(threshold, Real) and math.isfinite(threshold))):
            raise ValueError(f"threshold must be a number such as 0.4, not {threshold!r}.")
        self.examples = read_examples(examples)
        self.embedder, self.threshold = embedder, threshold and float(threshold)
        self.decides = bool(self.examples or embedder)
        if threshold is not None and not self.decides:
            raise ValueError("threshold= is for a router with examples=, and this one has none.")
        self._scorer: ExampleScorer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scorer": None}  # a worker fits its own

    def by_route(self, labels: Collection[str]) -> dict[str | None, list[str]]:
        return by_route(self.examples, labels)

    async def score(
        self, text: str, choices: Mapping[str, str], options: Mapping[str, Any]
    ) -> tuple[dict[str, float], float, list[list[Any]]]:
        """As `ExampleScorer.score`, with the user's threshold if there is one."""
        scorer = self._scorer
        if scorer is None or scorer.choices != choices:
            scorer = self._scorer = ExampleScorer(self.by_route(choices), choices, self.embedder)
        scores, threshold, nearest = await scorer.score(text, options)
        return scores, threshold if self.threshold is None else self.threshold, nearest
