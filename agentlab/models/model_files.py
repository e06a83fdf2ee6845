"""Which files of a repository or a folder make up a model."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

ONNX = "onnx/model.onnx"

_QUANTIZATION = re.compile(
    r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d\w*|B?F(?:P)?(?:16|32)|MXFP4\w*))(?=[-./])", re.I
)
# What says how an embedder is to be run.
_RECIPE = re.compile(
    r"\d+_\w+/(config\.json|model\.safetensors)"
    r"|(modules|config|(sentence_bert|tokenizer)_config|config_sentence_transformers)\.json"
)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_PREFERRED = ("Q4_K_M", "Q8_0")  # the first is also what llama.cpp and Ollama take unasked


def listing(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for each in ("*", "*/*") for path in folder.glob(each))


def _absent(folder: Path, files: list[str]) -> list[str]:
    return [file for file in files if not (folder / file).is_file()]


class EmbedderFiles:
    def among(self, files: list[str]) -> list[str]:
        """Those that we use, or none if they are no model. Weights come last, so that they vouch for the rest."""
        required = self._required(ONNX in files)
        optional = [file for file in files if _RECIPE.fullmatch(file) and file not in required]
        return [*optional, *required] if set(required) <= set(files) else []

    def lacking(self, folder: Path) -> list[str]:
        # The hub's cache may hold only a part of a model. One with a pooling layer lists its layers.
        has_layers = folder.parent.name == "snapshots" and (folder / "1_Pooling").is_dir()
        return _absent(folder, self._required((folder / ONNX).is_file()) + ["modules.json"] * has_layers)

    def entry(self, folder: Path) -> Path:
        return folder

    def advice(self, files: list[str]) -> str:
        return f"A sentence embedder has a tokenizer.json, and either {ONNX} or config.json and model.safetensors."

    def _required(self, has_onnx: bool) -> list[str]:
        return ["tokenizer.json", *([ONNX] if has_onnx else ["config.json", "model.safetensors"])]


@dataclass(frozen=True)
class ChatFiles:
    """Safetensors where there are some, else GGUF."""

    variant: str | None = None  # a quantization, or the name of a GGUF file

    def among(self, files: list[str]) -> list[str]:
        """Those that we use, or none if they are no model. Weights come last, so that they vouch for the rest."""
        if model := self._gguf(files):
            return [*filter(None, [projector_among(files, model)]), *reversed(shards(model))]
        if self.variant or not _has_safetensors(files):
            return []
        chosen = [
            file for file in files if "/" not in file and file.endswith((".json", ".jinja", ".safetensors"))
        ]
        return sorted(chosen, key=lambda file: (file.endswith(".safetensors"), file))

    def lacking(self, folder: Path) -> list[str]:
        files = listing(folder)
        if model := self._gguf(files):
            return _absent(folder, shards(model))
        if self.variant or (_models(files) and not _has_safetensors(files)):
            return [self.variant or f"a single GGUF file of {' or '.join(_PREFERRED)}"]
        return _absent(folder, ["config.json", "tokenizer.json", "tokenizer_config.json", *weights(folder)])

    def entry(self, folder: Path) -> Path:
        """What an engine opens: the GGUF file, else the folder."""
        return folder / (self._gguf(listing(folder)) or "")

    def advice(self, files: list[str]) -> str:
        if models := _models(files):
            return f"Add a slash and one of these to its folder or id: {', '.join(models)}."
        return "A local model is a chat model, as safetensors with a tokenizer.json or as a GGUF file."

    def _gguf(self, files: list[str]) -> str | None:
        models = _models(files)
        if not self.variant and _has_safetensors(files):
            return None
        if self.variant and self.variant.endswith(".gguf"):
            return shards(self.variant)[0] if self.variant in files else None
        for wanted in [self.variant] if self.variant else _PREFERRED:
            if fitting := [model for model in models if _quantization(model) == wanted.upper()]:
                return fitting[0] if len(fitting) == 1 else None
        return models[0] if len(models) == 1 and not self.variant else None


Files = ChatFiles | EmbedderFiles


def weights(folder: Path) -> list[str]:
    """The safetensors files that a model needs."""
    index = folder / "model.safetensors.index.json"
    listed = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else []
    return sorted(set(listed)) or ["model.safetensors"]


def shards(model: str) -> list[str]:
    """The parts of a GGUF model, of which most have one."""
    if not (part := _SHARD.search(model)):
        return [model]
    return [f"{model[: part.start()]}-{n:05}-of-{part[2]}.gguf" for n in range(1, int(part[2]) + 1)]


def projector_among(files: list[str], model: str) -> str | None:
    """The file with which a GGUF model sees: one that is named after it, or any where no other model lies."""
    alone = {_family(each) for each in _models(files)} == {_family(model)}
    projectors = [file for file in files if file.endswith(".gguf") and _is_projector(file)]
    return min((file for file in projectors if alone or _family(file) == _family(model)), default=None)


def _has_safetensors(files: list[str]) -> bool:
    return "tokenizer.json" in files and any(
        "/" not in file and file.endswith(".safetensors") for file in files
    )


def _is_projector(file: str) -> bool:
    return "mmproj" in PurePosixPath(file).name.lower()


def _models(files: list[str]) -> list[str]:
    return sorted({shards(file)[0] for file in files if file.endswith(".gguf") and not _is_projector(file)})


def _quantization(file: str) -> str:
    return "".join(_QUANTIZATION.findall(file)[-1:]).upper()


def _family(file: str) -> str:
    """A file's name, less what differs between the files of one model."""
    name = _QUANTIZATION.sub("", _SHARD.sub(".gguf", PurePosixPath(file).name))
    return re.sub(r"mmproj|[-._]", "", name.lower())
