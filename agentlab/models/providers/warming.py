"""In a notebook, loads litellm between cells, so that the first reply does not wait for it."""

import contextlib
import os
import threading

from agentlab.core import settings
from agentlab.models.providers.litellm_model import LiteLLM
from agentlab.record.host import in_kernel, shell

_warmed: set[str] = set()


def warm_between_cells() -> None:
    if in_kernel():
        shell().events.register("post_run_cell", _after_cell)


def _after_cell(_: object = None) -> None:
    """Only after the cell is it known whether replies will come from a cache."""
    with contextlib.suppress(ValueError):  # a wrong setting is for the next run to report
        current = settings.snapshot()
        if (names := _litellm_names(current) - _warmed) and not _may_replay(current):
            _warmed.update(names)
            threading.Thread(target=_load, args=(names,), name="agentlab-warming", daemon=True).start()


def _litellm_names(current: settings.Settings) -> set[str]:
    default, base_url, _ = current.environment
    names = [*settings.given_names, *([default] if default and not base_url else [])]
    return {name for name in names if not name.startswith("local/")}


def _may_replay(current: settings.Settings) -> bool:
    recorded = current.cache_mode != "refresh" and any(map(os.path.exists, current.cache))
    return recorded or current.cache_mode == "replay"


def _load(names: set[str]) -> None:
    with contextlib.suppress(Exception):  # what is wrong, the first request will say
        for name in names:
            LiteLLM(name).load(streams=True)
