"""In a notebook, loads litellm between cells, so that the first reply does not wait for it."""

import contextlib
import threading

from agentlab.core import settings
from agentlab.models.providers.litellm_import import loading, rehearse
from agentlab.record.host import in_kernel, shell


def warm_between_cells() -> None:
    if in_kernel():
        shell().events.register("post_run_cell", _after_cell)


def _after_cell(_: object = None) -> None:
    """Only after the cell is it known whether replies will come from a cache."""
    with contextlib.suppress(ValueError):  # a wrong setting is for the next run to report
        if _will_need_litellm(settings.snapshot()):
            shell().events.unregister("post_run_cell", _after_cell)
            threading.Thread(target=_load, name="agentlab-warming", daemon=True).start()


def _will_need_litellm(current: settings.Settings) -> bool:
    default, base_url, _ = current.environment
    names = [*settings.given_names, *([default] if default and not base_url else [])]
    recorded = any(path.exists() for path in current.cache) and current.cache_mode != "refresh"
    replays = recorded or current.cache_mode == "replay"
    return not replays and any(not name.startswith("local/") for name in names)


def _load() -> None:
    with contextlib.suppress(Exception), loading:  # what is wrong, the first request will say
        rehearse(True)
