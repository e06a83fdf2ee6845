"""Where the files of a local model come from: a folder, the Hugging Face cache, or one download."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError

CHAT = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDER = "local/Xenova/all-MiniLM-L6-v2"
ONNX = "onnx/model.onnx"

_CHAT_FILES = ("*.json", "*.jinja", "*.safetensors")
_EMBEDDER_FILES = ("tokenizer.json", ONNX)
_BAR_FROM_BYTES = 10_000_000


def not_installed(name: str, error: ImportError) -> ModelError:
    return ModelError(
        f"{name} runs inside this process, but its engine is not installed ({error}). "
        "Choose a model in one of three ways:\n"
        '  1. agentlab.configure(model="ollama/mistral"), or any other litellm name;\n'
        "  2. the same name in the environment variable AGENTLAB_MODEL;\n"
        '  3. the local extra: run  pip install ".[local]"  in your copy of the agentlab repository '
        "(it has no engine for Intel Macs or Windows on Arm)."
    )


def locate(name: str) -> Path:
    """The folder that holds the model `local/<id or folder>`. Downloads it if need be, so it blocks."""
    source = name.removeprefix("local/")
    if source and (given := Path(source).expanduser()).is_dir():
        return _checked(name, given.absolute())
    if source.startswith((".", "/", "~")) or source.count("/") != 1 or "\\" in source or ":" in source:
        raise ModelError(f"{name}: {source!r} is neither a folder nor a Hugging Face id such as owner/model.")
    shelf = os.environ.get("AGENTLAB_MODELS_DIR", "").strip()
    if shelf and not _lacks(name, fetched := Path(shelf).expanduser().absolute() / source):
        return fetched
    if cached := _cached(name):
        return cached
    if shelf:
        # Whoever set this wants no download: a mistyped folder must not start one on every laptop.
        raise ModelError(
            f"{name} is not in {shelf}, the folder that AGENTLAB_MODELS_DIR names. Fill it with "
            f"`python -m agentlab --fetch {shelf}`, or unset the variable to allow a download."
        )
    return _download(name)


def fetch(folder: str | os.PathLike[str], models: Iterable[str] = (CHAT, EMBEDDER)) -> Path:
    """Put models in a folder that can be copied, for offline use where AGENTLAB_MODELS_DIR names it."""
    shelf = Path(folder).expanduser().absolute()
    for model in [models] if isinstance(models, str) else models:
        source = model.removeprefix("local/")
        name, target = f"local/{source}", shelf / source
        if Path(source).is_absolute() or source.count("/") != 1 or source.startswith((".", "~")):
            raise ModelError(f"Only a Hugging Face id such as {CHAT} can be fetched, not {model!r}.")
        if not _lacks(name, target):
            continue
        origin = _cached(name) or _download(name)
        files = (path.relative_to(origin).as_posix() for path in origin.rglob("*") if path.is_file())
        for file in _needed(name, files):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            # Copied through the cache's symlink, and renamed so that half a file never passes for one.
            shutil.copyfile(origin / file, target / f"{file}.part").replace(target / file)
    return shelf


def _needed(name: str, files: Iterable[str]) -> list[str]:
    """Those of a repository's files that we use. Weights come last, so that they vouch for the rest."""
    if name == EMBEDDER:
        chosen = [file for file in files if file in _EMBEDDER_FILES]
    else:
        chosen = [f for f in files if "/" not in f and any(fnmatch(f, pattern) for pattern in _CHAT_FILES)]
    return sorted(chosen, key=lambda file: (file.endswith((".safetensors", ".onnx")), file))


def _lacks(name: str, folder: Path) -> list[str]:
    required: Iterable[str] = _EMBEDDER_FILES
    if name != EMBEDDER:
        index = folder / "model.safetensors.index.json"
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else []
        weights = sorted(set(shards)) or ["model.safetensors"]
        required = ["config.json", "tokenizer.json", "tokenizer_config.json", *weights]
    return [file for file in required if not (folder / file).is_file()]


def _checked(name: str, folder: Path) -> Path:
    if missing := _lacks(name, folder):
        raise ModelError(
            f"{name} lacks {', '.join(missing)}. A local model is a chat model in the safetensors "
            f"format, such as {CHAT}; serve a GGUF file with Ollama."
        )
    return folder


def _hub(name: str) -> Any:
    try:
        import huggingface_hub
    except ImportError as error:
        raise not_installed(name, error) from None
    return huggingface_hub


def _cached(name: str) -> Path | None:
    try:
        found = _hub(name).try_to_load_from_cache(name.removeprefix("local/"), "tokenizer.json")
    except ValueError as error:
        raise ModelError(f"{name} is not a valid Hugging Face id: {error}") from None
    if isinstance(found, str) and not _lacks(name, Path(found).parent):
        return Path(found).parent
    return None


def _download(name: str) -> Path:
    hub, repository = _hub(name), name.removeprefix("local/")
    try:
        listing = hub.list_repo_tree(repository, recursive=True)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in listing}
        files = _needed(name, sizes)
        if "tokenizer.json" not in files or not files[-1].endswith((".safetensors", ".onnx")):
            raise ValueError("it has no safetensors weights with a tokenizer.json")
        megabytes = sum(sizes[file] for file in files) / 1e6
        print(f"Downloading {repository} ({megabytes:,.0f} MB). This happens once.", file=sys.stderr)
        # File by file: snapshot_download's thread pool would hold the interpreter at exit.
        paths = {file: hub.hf_hub_download(repository, file, tqdm_class=_progress_bar()) for file in files}
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {repository} from Hugging Face ({type(error).__name__}: {cause}). Check "
            "the name and the connection. For offline use, run `python -m agentlab --fetch FOLDER` where "
            "there is a network, and set AGENTLAB_MODELS_DIR to a copy of that folder."
        ) from error
    return _checked(name, Path(paths["tokenizer.json"]).parent)


def _progress_bar() -> type:
    """A text bar for large files. The hub's own is a widget, whose state a saved notebook would keep."""
    from tqdm.std import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, name: str | None = None, **options: Any) -> None:
            small = (options.get("total") or 0) < _BAR_FROM_BYTES
            super().__init__(*args, **{**options, "desc": None, "disable": small, "mininterval": 0.5})

    return Bar
