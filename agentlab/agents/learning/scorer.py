"""A classifier on embeddings, shaped as a model so that its decisions are recorded, cached and rerun."""

import asyncio
import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentlab.agents import matching
from agentlab.agents.learning.examples import NOBODY
from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.base import OnText, Reply, Request
from agentlab.models.client import ask
from agentlab.models.embeddings import EmbeddingModel
from agentlab.models.embeddings.sources import VectorSource
from agentlab.record.text import clip

if TYPE_CHECKING:
    from agentlab.agents.learning.classifier import Classifier

# Raise these when the same examples come to give other scores, so that caches miss.
_METHOD, _METHOD_WITH_BIAS = 1, 2
_NEAREST = 3
_SAMPLE = 20  # examples of each label
MULTILINGUAL = "local/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class ExampleScorer(EmbeddingModel):
    """Its request holds the message and a digest of the examples, so that no record holds them all."""

    def __init__(
        self, routes: Mapping[str | None, list[str]], choices: Mapping[str, str], embedder: str | None
    ) -> None:
        self.name, self.choices = embedder or hub.EMBEDDER, dict(choices)
        self._source, self._is_chosen = VectorSource(self.name), embedder is not None
        self._labels = [*choices, *([NOBODY] if None in routes else [])]
        self._rows: list[tuple[str, int, int]] = []  # a text, its label's number and its rank
        for number, label in enumerate([*choices, None]):
            # This order does not depend on the table's, and one more example does not upset it.
            texts = map(self._source.clip, routes.get(label, ()))
            shuffled = sorted(texts, key=lambda text: (zlib.crc32(text.encode()), text))
            self._rows += [(text, number, rank) for rank, text in enumerate(shuffled, 1)]
            if label is not None:
                phrases = dict.fromkeys(matching.as_questions(matching.subjects(label, choices[label])))
                self._rows += [(self._source.clip(phrase), number, 0) for phrase in phrases]
        method = _METHOD_WITH_BIAS if self._source.may_be_biased else _METHOD
        digest = hashlib.sha256(json.dumps([method, self._labels, self._rows]).encode()).hexdigest()[:24]
        count = sum(map(len, routes.values()))
        self._task = f"Score each route by its description and {count:,} examples (digest {digest})."
        self._classifier: Classifier | None = None
        self._fitting = asyncio.Lock()
        self._over_http_ = self._source.provider is not None
        self.slots = None if self._over_http_ else 1

    async def score(
        self, text: str, options: Mapping[str, Any]
    ) -> tuple[dict[str, float], float, list[list[Any]]]:
        """Each label's score, the threshold, and the text, label and similarity of the nearest examples."""
        messages = [
            {"role": "system", "content": self._task},
            {"role": "user", "content": self._source.clip(text)},
        ]
        reply = await ask(self, Request(messages, dict(options) if self._over_http_ else {}), stream=False)
        found = json.loads(reply.text)
        nearest = [
            [self._rows[row][0], self._labels[self._rows[row][1]], near] for row, near in found["nearest"]
        ]
        return dict(zip(self._labels, found["scores"], strict=True)), found["threshold"], nearest

    async def prepare(self) -> None:
        await self._source.prepare()
        if not self._over_http_:  # a provider's vectors cost money, so they wait for the budget's consent
            await self._fitted({})
            self._source.take_tokens()  # they are free, and would only make the first decision differ

    def price(self, options: dict[str, Any]) -> tuple[float, float] | None:
        return self._source.provider.price(options) if self._source.provider else (0.0, 0.0)

    async def _fitted(self, options: Mapping[str, Any]) -> "Classifier":
        async with self._fitting:
            if self._classifier is None:
                from agentlab.agents.learning.classifier import Classifier

                texts, labels, ranks = zip(*self._rows, strict=True)
                await self._check_script()
                vectors = await self._source.embed_once(texts, options)
                self._check_told_apart(vectors)
                unrelated = await self._source.unrelated(options)
                self._classifier = await in_thread(
                    Classifier, vectors, labels, ranks, len(self.choices), unrelated
                )
            return self._classifier

    async def _check_script(self) -> None:
        """Texts in a script that the embedder does not know would all look alike to it."""
        for number, label in enumerate(self._labels):
            sample = [text for text, of, rank in self._rows if of == number and 0 < rank <= _SAMPLE]
            unread = await self._source.unreadable(sample)
            if len(unread) > len(sample) / 2:
                raise ModelError(
                    f"{self.name} cannot read the examples of {label!r}, such as {clip(unread[0], 60)!r}. "
                    f'For other languages than English, give embedder="{MULTILINGUAL}".'
                )
        sample = [text for text, _, rank in self._rows if 0 < rank <= _SAMPLE]
        if not self._is_chosen and await self._source.is_not_english(sample):
            raise ModelError(
                f"The examples, such as {clip(sample[0], 60)!r}, do not look like English, which is all that the "
                f'default embedder knows. Give embedder="{MULTILINGUAL}", or to keep this one '
                f'embedder="{self.name}".'
            )

    def _check_told_apart(self, vectors: Any) -> None:
        seen: dict[bytes, tuple[str, int]] = {}
        for (text, number, rank), vector in zip(self._rows, vectors, strict=True):
            if not rank:  # two descriptions may share a phrase
                continue
            other, of = seen.setdefault(hashlib.sha256(vector.tobytes()).digest(), (text, number))
            if of != number:
                raise ModelError(
                    f"{self.name} cannot tell the example {clip(other, 60)!r} ({self._labels[of]}) from "
                    f"{clip(text, 60)!r} ({self._labels[number]}): it reads only the start of a text, and only "
                    "the letters that it knows. Cut what they have in common, or drop one."
                )

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        classifier = await self._fitted(request.options)
        (vector,) = await self._source.embed([request.messages[-1]["content"]], request.options)
        scores, nearest = classifier.judge(vector, _NEAREST)
        found = {
            "scores": [round(score, 3) for score in scores[: len(self._labels)]],
            "threshold": round(classifier.threshold, 3),
            "nearest": [(row, round(similarity, 3)) for row, similarity in nearest],
        }
        return Reply(json.dumps(found), tokens_in=self._source.take_tokens(), tokens_out=0)
