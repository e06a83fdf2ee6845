"""The few facts that we need of a GGUF file. The gguf package takes many seconds to read a vocabulary."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from agentlab.models import model_files
from agentlab.models.local.chat_format import steers

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_UNKNOWN, _CONTROL, _USER_DEFINED = _ADDED = (
    2,
    3,
    4,
)  # the kinds of token that are matched before a text is split


@dataclass(frozen=True)
class Header:
    architecture: str
    parameters: int
    window: int
    end_token: int | None
    template: str
    control_tokens: tuple[str, ...]


def read(model: Path) -> Header:
    parts = [_read_part(model.with_name(name)) for name in model_files.shards(model.name)]
    fields = parts[0][0]
    architecture = fields.get("general.architecture", "")
    window = fields.get(f"{architecture}.context_length")
    if not window:
        raise ValueError(f"{model.name} holds no language model")
    end_token = fields.get("tokenizer.ggml.eot_token_id", fields.get("tokenizer.ggml.eos_token_id"))
    tokens = zip(
        fields.get("tokenizer.ggml.tokens", ()), fields.get("tokenizer.ggml.token_type", ()), strict=False
    )
    control = tuple(
        text for text, kind in tokens if kind in _ADDED and steers(text, special=kind != _USER_DEFINED)
    )
    template = fields.get("tokenizer.chat_template", "")
    return Header(
        architecture, sum(parameters for _, parameters in parts), window, end_token, template, control
    )


def _read_part(file: Path) -> tuple[dict[str, Any], int]:
    """Its fields, and the number of its parameters."""
    with file.open("rb") as source:
        if source.read(4) != b"GGUF":
            raise ValueError(f"{file.name} is no GGUF file")
        try:
            _, tensors, count = _unpack(source, "IQQ")
            fields = {_value(source, _STRING): _value(source, *_unpack(source, "I")) for _ in range(count)}
            parameters = 0
            for _ in range(tensors):
                _value(source, _STRING)
                parameters += math.prod(_unpack(source, f"{_unpack(source, 'I')[0]}Q"))
                _unpack(source, "IQ")
        except (struct.error, KeyError, MemoryError, OverflowError):
            raise ValueError(f"{file.name} is cut short or damaged") from None
    return fields, parameters


def _unpack(source: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", source.read(struct.calcsize(f"<{layout}")))


def _value(source: BinaryIO, kind: int) -> Any:
    """A number, a string or a list of them."""
    if kind == _STRING:
        return source.read(*_unpack(source, "Q")).decode(errors="replace")
    if kind != _ARRAY:
        return _unpack(source, _NUMBERS[kind])[0]
    kind, length = _unpack(source, "IQ")
    return [_value(source, kind) for _ in range(length)]
