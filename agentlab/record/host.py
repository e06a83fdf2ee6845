"""Where this process shows its output. It stands here since both runs and views must agree on it."""

import sys
from typing import Any


def shell() -> Any:
    """The running IPython shell, if there is one. IPython is never imported just to ask."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def in_kernel() -> bool:
    return getattr(shell(), "kernel", None) is not None


def wants_progress(setting: bool | None) -> bool:
    """`setting` is that of `configure(progress=)`."""
    if setting is not None:
        return setting
    return in_kernel() or bool(sys.stderr and sys.stderr.isatty())
