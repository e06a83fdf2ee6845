"""A model's safetensors as GGUF: converted once, and kept in the Hugging Face cache's folder for assets."""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from agentlab.models import capacity, model_files
from agentlab.models.local import layouts, tensors

_FORMAT = 1  # raise it when the same weights would be written differently
_ORIGIN = "origin.txt"


def converted(name: str, folder: Path) -> tuple[Path, Path | None] | None:
    """The GGUF file and, if the model sees, its projector. None if this kind cannot be converted."""
    home = Path(constants.HF_ASSETS_CACHE) / "agentlab" / _fingerprint(folder)
    model, projector = home / layouts.MODEL, home / layouts.PROJECTOR
    if not model.is_file():
        try:
            plan = layouts.plan(folder, _weights(folder))
        except tensors.UnsupportedError:
            return None
        with _lock(home):
            if not model.is_file():  # else another kernel did it while this one waited
                _remove_outdated(home)
                _announce(name, folder, home)
                home.mkdir(exist_ok=True)
                (home / _ORIGIN).write_bytes(os.fsencode(folder))
                for file, layout in plan.items():
                    tensors.write(*layout, home / file)
    return model, projector if projector.is_file() else None


def _announce(name: str, folder: Path, home: Path) -> None:
    sizes = {file.name: file.stat().st_size for file in _weights(folder)}
    if sum(sizes.values()) > capacity.LARGE_BYTES:  # less takes only seconds
        for part in home.glob("*.part"):  # what a killed kernel left
            part.unlink()
        size = capacity.needs(sizes).converted
        capacity.check_disk(name, [(home, size)], "set HF_ASSETS_CACHE to a folder on another disk")
        print(
            f"Converting {name} to a file of about {capacity.gigabytes(size)}. This happens once.",
            file=sys.stderr,
        )


def _weights(folder: Path) -> list[Path]:
    return [folder / file for file in model_files.weights(folder)]


def _lock(home: Path, timeout: float = -1) -> FileLock:
    return FileLock(home.with_suffix(".lock"), timeout=timeout)


def _fingerprint(folder: Path) -> str:
    """It changes when the model is trained further or its settings are edited."""
    digest = hashlib.sha256(f"{_FORMAT} ".encode() + os.fsencode(folder))
    for file in sorted(
        [*folder.glob("*config.json"), *folder.glob("chat_template.*"), folder / "tokenizer.json"]
    ):
        digest.update(file.read_bytes())
    for status in map(Path.stat, _weights(folder)):
        digest.update(
            f"{status.st_size} {int(status.st_mtime)}".encode()
        )  # a container's image keeps seconds
    return digest.hexdigest()[:20]


def _remove_outdated(home: Path) -> None:
    """Delete the conversions whose weights have since been changed or deleted."""
    for note in home.parent.glob(f"*/{_ORIGIN}"):
        with contextlib.suppress(Timeout, OSError, ValueError), _lock(note.parent, timeout=0):
            origin = Path(os.fsdecode(note.read_bytes()))
            if not origin.is_dir() or _fingerprint(origin) != note.parent.name:
                shutil.rmtree(note.parent)
