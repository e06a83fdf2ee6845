"""Which engine runs a model. Each model is loaded once, and belongs to the process."""

import importlib.util
import os
import sys
import threading
from pathlib import Path

from agentlab.core.errors import ModelError
from agentlab.models import capacity, hub, model_files
from agentlab.models.local import llama_cpp
from agentlab.models.local.engine import Engine
from agentlab.models.local.mistral_rs import MistralRs
from agentlab.models.native import native_call

_loading = threading.Lock()
_engines: dict[str, Engine] = {}


def loaded(name: str) -> Engine | None:
    if any(engine.pid != os.getpid() for engine in list(_engines.values())):
        raise ModelError(
            f"{name} cannot run in a process that was forked after a local model had loaded, since the "
            'engine\'s threads are gone. Start workers with multiprocessing.get_context("spawn").'
        )
    return _engines.get(name)


def load(name: str) -> Engine:
    with _loading:
        if name not in _engines:
            path = hub.locate(name)
            try:
                import llguidance  # noqa: F401  (so that its absence gets the same advice as an engine's)

                _engines[name] = _from_safetensors(name, path) if path.is_dir() else _from_gguf(name, path)
            except ImportError as error:
                raise hub.not_installed(name, error) from None
            except ModelError:
                raise
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]  # a Rust backtrace may follow
                raise ModelError(
                    f"Could not load {name} ({type(error).__name__}: {cause}). If {path} is damaged, get it "
                    "anew; if this kind of model is unknown here, serve it with Ollama."
                ) from None
        return _engines[name]


def _from_gguf(name: str, file: Path) -> Engine:
    projector = model_files.projector_among([each.name for each in file.parent.iterdir()], file.name)
    return llama_cpp.LlamaCpp(name, file, file.with_name(projector) if projector else None)


def _from_safetensors(name: str, folder: Path) -> Engine:
    """llama.cpp, which is several times as fast, wherever the model can be converted for it."""
    try:
        with native_call():
            llama_cpp.library()
        from agentlab.models.local.conversion import converted

        files = converted(name, folder)
    except capacity.ShortageError:
        raise  # the other engine would need several times the memory
    except (ImportError, ModelError, OSError) as error:  # such as no libgomp, or a read-only or full cache
        if not importlib.util.find_spec("mistralrs"):
            raise
        print(f"{name} runs on the slower engine, mistral.rs: {error}", file=sys.stderr)
        files = None
    return llama_cpp.LlamaCpp(name, *files) if files else MistralRs(name, folder)
