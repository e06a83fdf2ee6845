"""How an embedder is meant to be used: its prefix, its length limit, its pooling and the layers after that.

A folder in the layout of sentence-transformers says so itself.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models import hub

Layer = Callable[[Any], Any]

_DEFAULTS_TOKENS = 256  # what the default embedder was trained on. Its ONNX copy does not say so
_USUAL_TOKENS, _MOST_TOKENS = 512, 8192
# Families whose makers ask for a prefix only in the model's card.
_PREFIXES = {
    r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)": "query: ",
    "nomic-embed-text": "classification: ",
}
_E5_CARD = b'should start with "query: " or "passage: "'
# The older configuration's keys, in the order in which their vectors are joined.
_POOLING_KEYS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def prefix_by_name(name: str) -> str:
    return next((prefix for family, prefix in _PREFIXES.items() if re.search(family, name.lower())), "")


class Recipe:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        own = self._read("sentence_bert_config.json")
        self.lower_case = bool(own.get("do_lower_case"))
        self.max_tokens: int = min(own.get("max_seq_length") or self._length_limit(), _MOST_TOKENS)
        self.prefix = self._prefix()
        pooling, self._layers = self._read("1_Pooling/config.json"), list[Layer]()
        for module in self._read("modules.json"):
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                pooling = self._read(f"{module['path']}/config.json")
            elif kind == "Dense":
                self._layers.append(self._dense(module["path"]))
            elif kind == "Normalize":
                self._layers.append(lambda vector: vector / (vector @ vector) ** 0.5)
            elif kind not in ("Transformer", "Dropout"):
                raise self._cannot_run(f"a layer of the kind {kind}")
        modes = pooling.get("pooling_mode") or [
            mode for mode, key in _POOLING_KEYS.items() if pooling.get(f"pooling_mode_{key}")
        ]
        # ONNX copies of the BGE models come without their pooling's configuration.
        usual = "cls" if "bge-" in Path(name).name.lower() else "mean"
        self._modes = [modes] if isinstance(modes, str) else modes or [usual]
        if unknown := set(self._modes) - _POOLING_KEYS.keys():
            raise self._cannot_run(f"{unknown.pop()} pooling")
        self.pools_prefix = pooling.get("include_prompt", True)

    def _read(self, file: str) -> Any:
        path = self._folder / file
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def _length_limit(self) -> int:
        if self._name == hub.EMBEDDER:
            return _DEFAULTS_TOKENS
        limits = (
            self._read("tokenizer_config.json").get("model_max_length"),
            self._read("config.json").get("max_position_embeddings"),
        )
        # A tokenizer without a limit has a huge number in its place.
        return min((int(each) for each in limits if each and 0 < each < 10**7), default=_USUAL_TOKENS)

    def _prefix(self) -> str:
        """Messages and examples are the same kind of text, so they get the same one."""
        config, card = self._read("config_sentence_transformers.json"), self._folder / "README.md"
        prompts = {str(task).lower(): text for task, text in (config.get("prompts") or {}).items()}
        for task in (str(config.get("default_prompt_name")).lower(), "classification", "query"):
            if prompts.get(task):
                return str(prompts[task])
        asks = card.is_file() and _E5_CARD in card.read_bytes()
        return "query: " if asks else prefix_by_name(Path(self._name).name)

    def _dense(self, path: str) -> Layer:
        import numpy
        from safetensors.numpy import load_file

        config, file = self._read(f"{path}/config.json"), self._folder / path / "model.safetensors"
        if not file.is_file():
            raise self._cannot_run(f"a dense layer without {path}/model.safetensors")
        activations: dict[str, Layer] = {
            "Identity": lambda x: x,
            "Tanh": numpy.tanh,
            "ReLU": lambda x: x.clip(0),
        }
        kind = config.get("activation_function", "Tanh").rpartition(".")[2]
        on_tokens = config.get("module_input_name", "sentence_embedding") != "sentence_embedding"
        if kind not in activations or config.get("use_residual") or on_tokens:
            raise self._cannot_run(f"a dense layer with {kind} as {path}/config.json sets it up")
        weights = {name: each.astype(numpy.float32) for name, each in load_file(file).items()}
        return lambda vector: activations[kind](
            weights["linear.weight"] @ vector + weights.get("linear.bias", 0)
        )

    def _cannot_run(self, what: str) -> ModelError:
        return ModelError(
            f"{self._name} has {what}, which agentlab cannot run. Choose another embedder, or serve this one "
            'behind an OpenAI-compatible API and give embedder="openai/<name>" with api_base=.'
        )

    def vector(self, states: Any, skipped: int) -> Any:
        """A text's vector from those of its tokens, of which the first `skipped` are not pooled."""
        import numpy

        pooled, places = states[skipped:], numpy.arange(skipped + 1, len(states) + 1, dtype=states.dtype)
        ways: dict[str, Callable[[], Any]] = {
            "cls": lambda: pooled[0],
            "max": lambda: pooled.max(axis=0),
            "mean": lambda: pooled.mean(axis=0),
            "mean_sqrt_len_tokens": lambda: pooled.sum(axis=0) / len(pooled) ** 0.5,
            "weightedmean": lambda: places @ pooled / places.sum(),
            "lasttoken": lambda: pooled[-1],
        }
        vector = numpy.concatenate([ways[mode]() for mode in self._modes])
        for layer in self._layers:
            vector = layer(vector)
        return vector
