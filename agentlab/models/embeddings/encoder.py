"""A sentence embedder inside this process."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import in_thread
from agentlab.models import hub
from agentlab.models.embeddings.recipe import Recipe
from agentlab.models.native import native_call

CHARACTERS = 2048  # about as many as the default embedder reads, and few enough for any provider
_UNKNOWN = "[UNK]"
_WORD = re.compile(r"[^\W\d_]+")
_ENGLISH = frozenset(
    "a and are can do for from how i in is it my not of on the this to what when where why with you".split()  # noqa: SIM905
)
_FEW_WORDS = 12  # fewer do not tell a language
_REMEMBERED = 4096  # vectors of 1.5 kB each

_loading = threading.Lock()
_encoders: "dict[str, Encoder]" = {}


def clip_for_embedding(text: str, length: int = CHARACTERS) -> str:
    """The start of a text, without the lone surrogates that tokenizers refuse."""
    return text[:length].encode(errors="replace").decode()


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
            self._recipe = recipe = Recipe(name, folder)
        except ImportError as error:
            raise _not_installed(name, error) from None
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"Could not load {name}: {error}. Delete {folder} and get it anew.") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(recipe.max_tokens)
        self._skipped = 0
        if recipe.prefix and not recipe.pools_prefix:
            marks = self._tokenizer.encode(recipe.prefix).special_tokens_mask
            self._skipped = len(marks) - marks[-1]
        self.remembered = functools.lru_cache(_REMEMBERED)(self.embed)

    def embed(self, text: str) -> tuple[Any, int]:
        """A text's unit vector and its number of tokens. Texts go singly, so none needs padding."""
        import numpy

        text = self._recipe.prefix + text
        text = text.lower() if self._recipe.lower_case else text
        with native_call():
            ids = numpy.array(self._tokenizer.encode(text).ids, dtype=numpy.int64)
            states = self._network(ids)
        vector = self._recipe.vector(states, min(self._skipped, len(states) - 1))
        return vector / numpy.linalg.norm(vector), ids.size

    def is_unreadable(self, text: str) -> bool:
        """Whether over a third of it is lost to tokens that stand for anything unknown."""
        found = self._tokenizer.encode(text, add_special_tokens=False)
        spans = zip(found.tokens, found.offsets, strict=True)
        return sum(end - start for token, (start, end) in spans if token == _UNKNOWN) > len(text) / 3

    def is_not_english(self, texts: Sequence[str]) -> bool:
        """For an English embedder. It knows jargon only in pieces too, but jargon has English between it."""
        words = _WORD.findall(" ".join(texts).lower())
        short = [word for word in words if 3 <= len(word) <= 7]
        broken = sum(len(self._tokenizer.encode(word, add_special_tokens=False)) > 1 for word in short)
        english = sum(word in _ENGLISH for word in words)
        return len(short) >= _FEW_WORDS and broken > len(short) / 2 and english < len(words) / 10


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
