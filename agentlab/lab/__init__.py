"""Questions about runs: evaluation, blame, teams, routing, simulation and quorums.

`core.seam` reaches these names here. They load on first use, since they build on all other packages.
"""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "Blame": "blame.answer",
    "TableBlame": "blame.table",
    "inquire_run": "blame.inquiry",
    "inquire_table": "blame.inquiry",
    "explore": "explorer.run",
    "TableExplorer": "explorer.table",
}

if TYPE_CHECKING:
    from agentlab.lab.blame.answer import Blame as Blame
    from agentlab.lab.blame.inquiry import inquire_run as inquire_run
    from agentlab.lab.blame.inquiry import inquire_table as inquire_table
    from agentlab.lab.blame.table import TableBlame as TableBlame
    from agentlab.lab.explorer.run import explore as explore
    from agentlab.lab.explorer.table import TableExplorer as TableExplorer
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
