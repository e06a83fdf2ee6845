"""Whatever stands in for a call or alters one. Each is an interceptor or a clock of `core`.

`core.seam` reaches these names here. They load on first use, since they build on `core`.
"""

from typing import TYPE_CHECKING

from agentlab.lazy import loading_on_use

_MODULES = {"Cache": "cache", "prepare_rerun": "rerun", "replace_in": "replacing"}

if TYPE_CHECKING:
    from agentlab.replay.cache import Cache as Cache
    from agentlab.replay.replacing import replace_in as replace_in
    from agentlab.replay.rerun import prepare_rerun as prepare_rerun
else:
    __getattr__ = loading_on_use(__name__, _MODULES)
