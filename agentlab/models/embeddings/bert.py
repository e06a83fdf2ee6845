"""BERT's forward pass in numpy, for embedders that come without an ONNX file. PyTorch would take gigabytes."""

import json
import math
from pathlib import Path
from typing import Any

import numpy
from safetensors.numpy import load_file

from agentlab.core.errors import ModelError
from agentlab.models import hub


class Bert:
    def __init__(self, folder: Path) -> None:
        self._config = config = json.loads((folder / "config.json").read_bytes())
        design = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type")
        if design not in (("bert", "gelu", "absolute"), ("bert", "gelu", None)):
            raise ModelError(
                f"The embedder in {folder} has no {hub.ONNX}, and without one only plain BERT models run; "
                f"this one's type is {design[0]!r}. Choose a copy of it that has that file, or another embedder."
            )
        self._weights = {
            name.removeprefix("bert."): weight.astype(numpy.float32, copy=False)
            for name, weight in load_file(folder / "model.safetensors").items()
        }

    def __call__(self, ids: Any) -> Any:
        words, positions, types = (
            self._weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        states = self._normalise("embeddings", words[ids] + positions[: len(ids)] + types[0])
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._dense(f"{layer}.attention.output.dense", self._attend(layer, states))
            states = self._normalise(f"{layer}.attention.output", states + attended)
            widened = _gelu(self._dense(f"{layer}.intermediate.dense", states))
            states = self._normalise(
                f"{layer}.output", states + self._dense(f"{layer}.output.dense", widened)
            )
        return states

    def _attend(self, layer: str, states: Any) -> Any:
        shape = len(states), self._config["num_attention_heads"], -1
        query, key, value = (
            self._dense(f"{layer}.attention.self.{part}", states).reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        logits = query @ key.swapaxes(1, 2) / math.sqrt(query.shape[-1])
        shares = numpy.exp(logits - logits.max(axis=-1, keepdims=True))
        return (shares / shares.sum(axis=-1, keepdims=True) @ value).swapaxes(0, 1).reshape(states.shape)

    def _dense(self, name: str, states: Any) -> Any:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalise(self, name: str, states: Any) -> Any:
        spread = numpy.sqrt(states.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        standard = (states - states.mean(axis=-1, keepdims=True)) / spread
        return standard * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(x: Any) -> Any:
    """The usual approximation, since numpy has no erf."""
    return 0.5 * x * (1 + numpy.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
