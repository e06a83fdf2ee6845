"""Where the files of a local model come from: a folder, the Hugging Face cache, or one download."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models import capacity
from agentlab.models.model_files import ONNX as ONNX
from agentlab.models.model_files import ChatFiles, EmbedderFiles, Files, listing

CHAT = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
CAPABLE = "local/smollm3"
EMBEDDER = "local/Xenova/all-MiniLM-L6-v2"

_SHORT_NAMES = {
    CAPABLE: "local/HuggingFaceTB/SmolLM3-3B",
    "local/granite": "local/ibm-granite/granite-3.3-2b-instruct",
}
# owner/model, perhaps with a quantization or a GGUF file after it.
_ID = re.compile(r"(\w[\w.-]*/[\w.-]*\w)(?::([\w.-]+)|/(.+\.gguf))?")
_BAR_FROM_BYTES = 10_000_000


def not_installed(name: str, error: ImportError) -> ModelError:
    return ModelError(
        f"{name} runs inside this process, but its engine is not installed ({error}). "
        "Choose a model in one of three ways:\n"
        '  1. agentlab.configure(model="ollama/mistral"), or any other litellm name;\n'
        "  2. the same name in the environment variable AGENTLAB_MODEL;\n"
        '  3. the local extra: run  pip install ".[local]"  in your copy of the agentlab repository '
        "(docs/local-model.md lists the platforms that have an engine)."
    )


def full_name(name: str) -> str:
    """What a short name stands for, so that both share one loaded model and one cache. A folder comes first."""
    return name if Path(name.removeprefix("local/")).is_dir() else _SHORT_NAMES.get(name.lower(), name)


def locate(name: str, *, embedder: bool = False) -> Path:
    """The folder that holds the model `local/...`, or its GGUF file. Downloads it if need be, so it blocks."""
    source, embedder = full_name(name).removeprefix("local/"), embedder or name == EMBEDDER
    given = Path(os.path.expanduser(source)).absolute()
    if source and given.is_dir():
        return _checked(name, EmbedderFiles() if embedder else ChatFiles(), given)
    if given.suffix == ".gguf" and given.is_file() and not embedder:
        return _checked(name, ChatFiles(given.name), given.parent)
    if not (found := _ID.fullmatch(source)):
        raise ModelError(
            f"{name}: {source!r} is neither a folder nor a GGUF file, nor a Hugging Face id such as owner/model. "
            f"The short names are {' and '.join(_SHORT_NAMES)}."
        )
    repository, files = found[1], EmbedderFiles() if embedder else ChatFiles(found[2] or found[3])
    shelf = os.environ.get("AGENTLAB_MODELS_DIR", "").strip()
    if shelf and not files.lacking(fetched := Path(shelf).expanduser().absolute() / repository):
        return files.entry(fetched)
    if cached := _cached(repository, files):
        return files.entry(cached)
    if shelf:
        # Whoever set this wants no download: a mistyped folder must not start one on every laptop.
        raise ModelError(
            f"{name} is not in {shelf}, the folder that AGENTLAB_MODELS_DIR names. Fill it with "
            f"`python -m agentlab --fetch {shelf}`, or unset the variable to allow a download."
        )
    return _checked(name, files, _download(repository, files, to_run=not embedder))


def fetch(
    folder: str | os.PathLike[str], models: Iterable[str] = (CHAT, EMBEDDER), embedders: Iterable[str] = ()
) -> Path:
    """Put models in a folder that can be copied, for offline use where AGENTLAB_MODELS_DIR names it."""
    shelf, embedders = Path(folder).expanduser().absolute(), list(embedders)
    for model in [*([models] if isinstance(models, str) else models), *embedders]:
        if not (found := _ID.fullmatch(full_name(model).removeprefix("local/"))):
            raise ModelError(f"Only a Hugging Face id such as {CHAT} can be fetched, not {model!r}.")
        repository, target = found[1], shelf / found[1]
        is_embedder = model in embedders or f"local/{repository}" == EMBEDDER
        files = EmbedderFiles() if is_embedder else ChatFiles(found[2] or found[3])
        if not files.lacking(target):
            continue
        origin = _cached(repository, files) or _download(repository, files, copied_to=shelf)
        _checked(model, files, origin)
        wanted = files.among(listing(origin))
        size = sum((origin / file).stat().st_size for file in wanted)
        capacity.check_disk(repository, [(shelf, size)], "name a folder on another disk")
        for file in wanted:
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            # Copied through the cache's symlink, and renamed so that half a file never passes for one.
            shutil.copyfile(origin / file, target / f"{file}.part").replace(target / file)
    return shelf


def _checked(name: str, files: Files, folder: Path) -> Path:
    if missing := files.lacking(folder):
        raise ModelError(f"{name} lacks {', '.join(missing)}. {files.advice(listing(folder))}")
    return files.entry(folder)


def _hub(repository: str) -> Any:
    try:
        import huggingface_hub.constants
    except ImportError as error:
        raise not_installed(f"local/{repository}", error) from None
    return huggingface_hub


def _home(repository: str) -> Path:
    return Path(_hub(repository).constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"


def _cached(repository: str, files: Files) -> Path | None:
    """The cache is read by its documented layout, since the library looks up only files of known names."""
    home = _home(repository)
    if not (revision := home / "refs" / "main").is_file():
        return None
    folder = home / "snapshots" / revision.read_text().strip()
    return None if files.lacking(folder) else folder


def _download(repository: str, files: Files, *, to_run: bool = False, copied_to: Path | None = None) -> Path:
    hub = _hub(repository)
    try:
        entries = hub.list_repo_tree(repository, recursive=True)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in entries}
        if needed := files.among(list(sizes)):
            _announce(repository, {file: sizes[file] for file in needed}, to_run, copied_to)
        # File by file: snapshot_download's thread pool would hold the interpreter at exit.
        paths = [hub.hf_hub_download(repository, file, tqdm_class=_progress_bar()) for file in needed]
    except capacity.ShortageError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {repository} from Hugging Face ({type(error).__name__}: {cause}). Check "
            "the name and the connection. For offline use, run `python -m agentlab --fetch FOLDER` where "
            "there is a network, and set AGENTLAB_MODELS_DIR to a copy of that folder."
        ) from error
    if not needed:
        raise ModelError(f"{repository} has no files that fit. {files.advice(list(sizes))}")
    return Path(paths[-1]).parents[needed[-1].count("/")]


def _announce(repository: str, sizes: dict[str, int], to_run: bool, copied_to: Path | None) -> None:
    """Say what will be downloaded, or that it would not fit."""
    home, total, needs = _home(repository), sum(sizes.values()), capacity.needs(sizes)
    lacking = sum(
        size for file, size in sizes.items() if not any(home.glob(f"snapshots/*/{glob.escape(file)}"))
    )
    wanted, further = [(home, lacking)], ""
    if copied_to:
        wanted.append((copied_to, total))
    if to_run and total > capacity.LARGE_BYTES:
        capacity.check_memory(repository, needs.memory)
        wanted.append((Path(_hub(repository).constants.HF_ASSETS_CACHE), needs.converted))
        disk, memory = map(capacity.gigabytes, (total + needs.converted, needs.memory))
        further = f" It needs {disk} of disk in all, and about {memory} of memory."
    capacity.check_disk(repository, wanted, "set HF_HOME to a folder on another disk")
    print(f"Downloading {repository} ({total / 1e6:,.0f} MB). This happens once.{further}", file=sys.stderr)


def _progress_bar() -> type:
    """A text bar for large files. The hub's own is a widget, whose state a saved notebook would keep."""
    from tqdm.std import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, name: str | None = None, **options: Any) -> None:
            small = (options.get("total") or 0) < _BAR_FROM_BYTES
            super().__init__(*args, **{**options, "desc": None, "disable": small, "mininterval": 0.5})

    return Bar
