"""A sentence embedder inside this process."""

import functools
import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.native import native_call

_MAX_TOKENS = 256  # the length that the default embedder was trained on
_UNKNOWN = "[UNK]"
_REMEMBERED = 4096  # vectors of 1.5 kB each

_loading = threading.Lock()
_encoders: "dict[str, Encoder]" = {}


def clip_for_embedding(text: str) -> str:
    """The start of a text, without the lone surrogates that tokenizers refuse."""
    return text[: _MAX_TOKENS * 8].encode(errors="replace").decode()


def _network(folder: Path) -> Callable[[Any], Any]:
    """A function from token ids to one vector for each token."""
    import numpy

    if not (folder / hub.ONNX).is_file():
        from agentlab.models.embeddings.bert import Bert

        return Bert(folder)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a pool's idle threads spin, and take cores from the chat model
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        str(folder / hub.ONNX), options, providers=["CPUExecutionProvider"]
    )
    wanted = [each.name for each in session.get_inputs()]

    def run(ids: Any) -> Any:
        given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": ids * 0}
        return session.run(None, {name: given[name][None] for name in wanted})[0][0]

    return run


class Encoder:
    def __init__(self, name: str) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise _not_installed(name, error) from None
        folder = hub.locate(name, embedder=True)
        try:
            with native_call():
                self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
                self._network = _network(folder)
            pooling = folder / "1_Pooling" / "config.json"
            self._by_first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get(
                "pooling_mode_cls_token"
            )
        except ImportError as error:
            raise _not_installed(name, error) from None
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"Could not load {name}: {error}. Delete {folder} and get it anew.") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self.remembered = functools.lru_cache(_REMEMBERED)(self.embed)

    def embed(self, text: str) -> tuple[Any, int]:
        """A text's unit vector and its number of tokens. Texts go singly, so none needs padding."""
        import numpy

        with native_call():
            ids = numpy.array(self._tokenizer.encode(text).ids, dtype=numpy.int64)
            states = self._network(ids)
        vector = states[0] if self._by_first_token else states.mean(axis=0)
        return vector / numpy.linalg.norm(vector), ids.size

    def is_unreadable(self, text: str) -> bool:
        """Whether over a third of it is lost to tokens that stand for anything unknown."""
        found = self._tokenizer.encode(text, add_special_tokens=False)
        spans = zip(found.tokens, found.offsets, strict=True)
        return sum(end - start for token, (start, end) in spans if token == _UNKNOWN) > len(text) / 3


def _not_installed(name: str, error: ImportError) -> ModelError:
    return ModelError(
        f"{hub.not_installed(name, error)}\nA router with examples needs the third, or a provider's embedder "
        'such as embedder="openai/text-embedding-3-small".'
    )


def _load(name: str) -> None:
    with _loading:
        if name not in _encoders:
            _encoders[name] = Encoder(name)


async def load_encoder(name: str) -> Encoder:
    if name not in _encoders:
        await in_thread(_load, name)
    return _encoders[name]
