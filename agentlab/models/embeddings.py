"""A sentence embedder inside this process, shaped as a model so that its answers can be recorded."""

import functools
import json
import threading
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.base import Model, OnText, Reply, Request
from agentlab.models.native import native_call

_MAX_TOKENS = 256  # the length that the model was trained on
_REMEMBERED = 4096  # vectors of 1.5 kB each

_loading = threading.Lock()
_encoders: "dict[str, _Encoder]" = {}


class _Encoder:
    def __init__(self, name: str) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError as error:
            raise hub.not_installed(name, error) from None
        folder = hub.locate(name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a pool's idle threads spin, and take cores from the chat model
        options.log_severity_level = 3
        try:
            with native_call():
                self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
                self._session = onnxruntime.InferenceSession(
                    str(folder / hub.ONNX), options, providers=["CPUExecutionProvider"]
                )
        except Exception as error:
            raise ModelError(f"Could not load {name}: {error}. Delete {folder} and get it anew.") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._vector = functools.lru_cache(_REMEMBERED)(self._embed)

    def _embed(self, text: str) -> tuple[Any, int]:
        """A text's unit vector and its number of tokens. Texts go singly, so none needs padding."""
        import numpy as np

        with native_call():
            ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
            masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            mean = self._session.run(None, {"input_ids": ids, **masks})[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean), ids.size

    def compare(self, text: str, candidates: list[str]) -> Reply:
        vector, tokens = self._vector(_clip(text))
        scores = [round(float(vector @ self._vector(_clip(other))[0]), 3) for other in candidates]
        return Reply(json.dumps(scores), tokens_in=tokens, tokens_out=0, cost=0.0)


def _clip(text: str) -> str:
    """Keep the memo's keys small, and drop the lone surrogates that the tokenizer refuses."""
    return text[: _MAX_TOKENS * 8].encode(errors="replace").decode()


class Embedder(Model):
    """Scores a text against candidates by cosine similarity.

    The system message is a JSON list of the candidates and the user message is the text.
    The reply is a JSON list with one similarity for each candidate.
    """

    name = hub.EMBEDDER
    slots = 1

    def _load(self) -> None:
        with _loading:
            if self.name not in _encoders:
                _encoders[self.name] = _Encoder(self.name)

    async def prepare(self) -> None:
        if self.name not in _encoders:
            await in_thread(self._load)

    def price(self, options: dict[str, Any]) -> tuple[float, float]:
        return 0.0, 0.0

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        await self.prepare()
        candidates, text = (message["content"] for message in request.messages)
        return await in_thread(_encoders[self.name].compare, text, json.loads(candidates))
