"""Weights, from safetensors files into a GGUF file, a few rows at a time so that memory stays flat."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_KINDS = {4: "Q4_0", 8: "Q8_0", 32: "F32"}
_VALUES_AT_ONCE = 1 << 20
_BLOCK = 32  # values that share a scale


class UnsupportedError(Exception):
    """A kind of model that cannot be converted."""


@dataclass(frozen=True)
class Tensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    rotary_head: int = 0  # the rows of one attention head, where llama.cpp wants their halves interleaved
    bits: int = 8  # 4, 8 or 32, if it is a matrix

    @property
    def kind(self) -> gguf.GGMLQuantizationType:
        is_matrix = len(self.shape) == 2 and self.shape[1] % _BLOCK == 0
        return gguf.GGMLQuantizationType[_KINDS[self.bits if is_matrix else 32]]

    def pieces(self) -> Iterator[NDArray[np.float32]]:
        width, unit = math.prod(self.shape[1:]), self.rotary_head or 1
        step = max(_VALUES_AT_ONCE // (width * unit), 1) * unit
        with self.file.open("rb") as source:  # not mapped: mapped pages count as the kernel's memory
            source.seek(self.offset)
            for start in range(0, self.shape[0], step):
                values = np.fromfile(source, _STORED_AS[self.dtype], min(step, self.shape[0] - start) * width)
                if self.dtype == "BF16":  # the upper half of a float32
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                if self.rotary_head:
                    values = values.reshape(-1, 2, unit // 2, width).swapaxes(1, 2)
                yield values.astype(np.float32, copy=False).reshape(-1, width)


def read(files: list[Path]) -> dict[str, Tensor]:
    """Where each tensor lies. The safetensors library cannot give numpy bfloat16, which most models use."""
    tensors = {}
    for file in files:
        size = file.stat().st_size
        with file.open("rb") as source:
            start = 8 + int.from_bytes(source.read(8), "little")
            if start > size:
                raise ValueError(f"{file.name} is no safetensors file")
            header = json.loads(source.read(start - 8))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _STORED_AS:
                raise UnsupportedError
            first, end = entry["data_offsets"]
            if start + end > size:
                raise ValueError(f"{file.name} is cut short")
            tensors[name] = Tensor(file, start + first, entry["dtype"], tuple(entry["shape"]))
    return tensors


def write(writer: gguf.GGUFWriter, tensors: dict[str, Tensor], target: Path) -> None:
    """Write the file under another name first, so that half of one never passes for a model."""
    for name, tensor in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.kind))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, tensor.kind)
    part = target.with_suffix(".part")
    try:
        try:
            writer.write_header_to_file(part)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()
        with part.open("ab") as out:  # the writer itself takes only whole tensors
            for tensor in tensors.values():
                writer.write_padding(out, out.tell())
                for piece in tensor.pieces():
                    out.write(gguf.quantize(piece, tensor.kind).tobytes())
            writer.write_padding(out, out.tell())
            out.flush()
            os.fsync(out.fileno())
        part.replace(target)
    finally:
        part.unlink(missing_ok=True)
