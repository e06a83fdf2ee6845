"""Imports litellm, which takes seconds, and keeps its side effects out of the user's process."""

import contextlib
import functools
import gc
import importlib.util
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.loop import close_at_exit
from agentlab.record.secrets import remember_environment
from agentlab.store.garbage import collector_paused

loading = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child that inherits half an import would wait for ever
    os.register_at_fork(
        before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release
    )


@functools.cache
def read_dotenv() -> None:
    """litellm's users keep their keys in `.env`. agentlab's own variables there would switch the model midway."""
    import dotenv

    for name, value in dotenv.dotenv_values().items():
        if value is not None and not name.startswith("AGENTLAB_"):
            os.environ.setdefault(name, value)
    remember_environment()


@contextlib.contextmanager
def _without_dotenv() -> Iterator[None]:
    given = "LITELLM_MODE" in os.environ
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    try:
        yield
    finally:
        if not given:
            del os.environ["LITELLM_MODE"]


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """The import makes many lasting objects."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # together these file them as old, without a pass
            gc.freeze()
            gc.unfreeze()


@functools.cache
def litellm() -> Any:
    """The first call must hold `loading`."""
    read_dotenv()
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # else the import fetches a price list
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")  # fetched on the loop, blocking it
    if not importlib.util.find_spec("litellm"):
        raise ModelError(
            "This model name needs litellm, which is not installed: pip install litellm. It has no wheel for "
            "Windows on Arm; there, use an x86-64 Python, or Endpoint(base_url, model, api_key)."
        )
    with _uncollected(), _without_dotenv():
        import litellm

    litellm.suppress_debug_info = True
    # Its own exit handler uses a new loop, and from Python 3.12 on prints "Task was destroyed".
    # Ours must be registered later to run first, and litellm registers at its first lazy look-up.
    hasattr(litellm, "no_such_attribute")
    close_at_exit(litellm.close_litellm_async_clients)
    # These remarks would land in the user's cell: pydantic's on litellm's own types, and one that is untrue here.
    warnings.filterwarnings("ignore", message="Items? .* on TypedDict class .* `ReadOnly`", module="pydantic")
    warnings.filterwarnings("ignore", message="(?s)Pydantic serializer.*'total_cost'", module="pydantic")
    logging.getLogger("LiteLLM").addFilter(lambda record: "Unmapped finish_reason" not in str(record.msg))
    return litellm


@functools.cache
def rehearse(stream: bool) -> None:
    """A first request imports and builds much more. A mocked one does most of that, and sends nothing."""
    library, messages = litellm(), [{"role": "user", "content": "warm"}]
    mocked = {"mock_response": "warm", "api_key": "none", "no-log": True}
    with contextlib.suppress(Exception):
        list(library.completion("openai/gpt-4", messages, stream=stream, **mocked))
        importlib.import_module("anyio._backends._asyncio")
