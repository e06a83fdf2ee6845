"""Where vectors come from: an embedder in this process, or a provider's."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models.embeddings.encoder import load_encoder
from agentlab.models.providers.litellm_model import LiteLLM

MOST_KEPT = 120_000  # vectors, over all embedders; the default's take 1.5 kB each
_BATCH = 64  # few enough for every provider, and for an interrupt to be felt at once

_kept: OrderedDict[tuple[str, str], Any] = OrderedDict()


class VectorSource:
    """Gives unit vectors. `name` is "local/<id or folder>" or a litellm embedding name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.provider = None if name.startswith("local/") else LiteLLM(name)
        self._tokens = 0

    async def prepare(self) -> None:
        await (self.provider.prepare() if self.provider else load_encoder(self.name))

    async def unreadable(self, texts: Sequence[str]) -> list[str]:
        """Those that are largely in letters which a local embedder does not know."""
        if self.provider:
            return []
        return list(filter((await load_encoder(self.name)).is_unreadable, texts))

    def take_tokens(self) -> int:
        """The tokens that were embedded since this was last called."""
        tokens, self._tokens = self._tokens, 0
        return tokens

    async def embed(self, texts: list[str], options: Mapping[str, Any]) -> Any:
        """One row for each text."""
        import numpy

        if self.provider is None:
            encoder = await load_encoder(self.name)
            pairs = await in_thread(lambda: [encoder.embed(text) for text in texts])
            self._tokens += sum(tokens for _, tokens in pairs)
            return numpy.array([vector for vector, _ in pairs])
        listed, tokens = await self.provider.embed(texts, dict(options))
        self._tokens += tokens or 0
        vectors = numpy.array(listed, dtype=numpy.float32, ndmin=2)
        lengths = numpy.linalg.norm(vectors, axis=1, keepdims=True)
        if len(vectors) != len(texts) or not (lengths > 0).all():
            raise ModelError(f"{self.name} did not give a vector for each text. Is it an embedding model?")
        return vectors / lengths

    def kept_as(self, options: Mapping[str, Any]) -> str:
        """Equal where a text gets the same vector."""
        return self.name + json.dumps(dict(options) if self.provider else {}, sort_keys=True, default=str)

    async def embed_once(self, texts: Sequence[str], options: Mapping[str, Any]) -> Any:
        """As `embed`, for any number of texts. None is embedded twice, even after an interrupt."""
        import numpy

        space = self.kept_as(options)
        found = {text: _kept.pop((space, text)) for text in texts if (space, text) in _kept}
        _kept.update(((space, text), vector) for text, vector in found.items())  # now the last to go
        new = [text for text in dict.fromkeys(texts) if text not in found]
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            for text, vector in zip(batch, await self.embed(batch, options), strict=True):
                found[text] = _kept[space, text] = vector
            while len(_kept) > MOST_KEPT:
                _kept.popitem(last=False)
        return numpy.array([found[text] for text in texts])
