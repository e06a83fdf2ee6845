"""Sentence embedders: texts as vectors whose nearness is nearness in meaning."""

from agentlab.models.embeddings.similarity import Embedder, EmbeddingModel

__all__ = ["Embedder", "EmbeddingModel"]
