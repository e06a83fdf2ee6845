"""Where vectors come from: an embedder in this process, or a provider's."""

import asyncio
import json
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models.embeddings.background import UNRELATED
from agentlab.models.embeddings.encoder import CHARACTERS, clip_for_embedding, load_encoder
from agentlab.models.embeddings.recipe import prefix_by_name
from agentlab.models.providers.litellm_model import LiteLLM

MOST_KEPT = 120_000  # vectors, over all embedders; the default's take 1.5 kB each
_BATCH = 64  # few enough for every provider, and for an interrupt to be felt at once
_LOCAL_CHARACTERS = 32_768  # a local embedder cuts a text at its own limit
# These give unrelated texts a similarity near 0. With e5 and many others it is 0.7 or more.
_WITHOUT_BIAS = re.compile(
    r"local/(Xenova|sentence-transformers)/.*(MiniLM|mpnet).*|(.*/)?text-embedding-3-\w+"
)

_kept: OrderedDict[tuple[str, str], Any] = OrderedDict()
_backgrounds: dict[str, Any] = {}


class VectorSource:
    """Gives unit vectors. `name` is "local/<id or folder>" or a litellm embedding name.

    What an embedder's vectors share whatever the text is taken out, so that a similarity means the same for all.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.provider = None if name.startswith("local/") else LiteLLM(name)
        self.may_be_biased = not _WITHOUT_BIAS.fullmatch(name)
        self._tokens = 0
        self._measuring = asyncio.Lock()

    def clip(self, text: str) -> str:
        """As much of a text as may be embedded. It is part of a cache's keys."""
        reads_on = self.may_be_biased and not self.provider
        return clip_for_embedding(text, _LOCAL_CHARACTERS if reads_on else CHARACTERS)

    async def prepare(self) -> None:
        await (self.provider.prepare() if self.provider else load_encoder(self.name))

    async def unreadable(self, texts: Sequence[str]) -> list[str]:
        """Those that are largely in letters which a local embedder does not know."""
        if self.provider:
            return []
        return list(filter((await load_encoder(self.name)).is_unreadable, texts))

    async def is_not_english(self, texts: Sequence[str]) -> bool:
        """By the vocabulary of a local embedder that knows only English."""
        return (await load_encoder(self.name)).is_not_english(texts)

    def take_tokens(self) -> int:
        """The tokens that were embedded since this was last called."""
        tokens, self._tokens = self._tokens, 0
        return tokens

    async def embed(self, texts: list[str], options: Mapping[str, Any]) -> Any:
        """One row for each text."""
        vectors = await self._as_given(texts, options)
        return _without_bias(vectors, await self._background(options)) if self.may_be_biased else vectors

    async def unrelated(self, options: Mapping[str, Any]) -> Any:
        """The vectors of texts about other things, or None where it is known how near those come."""
        if not self.may_be_biased:
            return None
        background = await self._background(options)
        return _without_bias(background, background)

    async def _background(self, options: Mapping[str, Any]) -> Any:
        async with self._measuring:
            if (space := self.kept_as(options)) not in _backgrounds:
                _backgrounds[space] = await self._as_given(list(UNRELATED), options)
        return _backgrounds[space]

    async def _as_given(self, texts: list[str], options: Mapping[str, Any]) -> Any:
        import numpy

        if self.provider is None:
            encoder = await load_encoder(self.name)
            pairs = await in_thread(lambda: [encoder.embed(text) for text in texts])
            self._tokens += sum(tokens for _, tokens in pairs)
            return numpy.array([vector for vector, _ in pairs])
        prefix = prefix_by_name(self.name)
        listed, tokens = await self.provider.embed([prefix + text for text in texts], dict(options))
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


def _without_bias(vectors: Any, background: Any) -> Any:
    import numpy

    bias = background.mean(axis=0)
    vectors = vectors - numpy.outer(vectors @ bias, bias) / (bias @ bias)
    return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
