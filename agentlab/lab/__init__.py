"""Questions about runs: evaluation, blame, teams, routing, simulation and quorums.

`core.seam` reaches these names here. They load on first use, since they build on all other packages.
"""

import importlib
from typing import TYPE_CHECKING

_MODULES = {"Blame": "answer", "TableBlame": "table", "inquire_run": "inquiry", "inquire_table": "inquiry"}

if TYPE_CHECKING:
    from agentlab.lab.blame.answer import Blame as Blame
    from agentlab.lab.blame.inquiry import inquire_run as inquire_run
    from agentlab.lab.blame.inquiry import inquire_table as inquire_table
    from agentlab.lab.blame.table import TableBlame as TableBlame
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"{__name__}.blame.{_MODULES[name]}"), name)
