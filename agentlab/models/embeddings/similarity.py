"""The default embedder, shaped as a model so that its answers can be recorded."""

import json
from typing import Any

from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.base import Model, OnText, Reply, Request
from agentlab.models.embeddings.encoder import Encoder, clip_for_embedding, load_encoder


class EmbeddingModel(Model):
    """Replies with scores that it works out from embeddings. Its name is the embedder's."""


class Embedder(EmbeddingModel):
    """Scores a text against candidates by cosine similarity.

    The system message is a JSON list of the candidates and the user message is the text.
    The reply is a JSON list with one similarity for each candidate.
    """

    name = hub.EMBEDDER
    slots = 1

    async def prepare(self) -> None:
        await load_encoder(self.name)

    def price(self, options: dict[str, Any]) -> tuple[float, float]:
        return 0.0, 0.0

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        candidates, text = (message["content"] for message in request.messages)
        return await in_thread(_compare, await load_encoder(self.name), text, json.loads(candidates))


def _compare(encoder: Encoder, text: str, candidates: list[str]) -> Reply:
    vector, tokens = encoder.remembered(clip_for_embedding(text))
    others = (encoder.remembered(clip_for_embedding(other))[0] for other in candidates)
    scores = [round(float(vector @ other), 3) for other in others]
    return Reply(json.dumps(scores), tokens_in=tokens, tokens_out=0, cost=0.0)
