"""Questions about runs: evaluation, blame, teams, routing, simulation and quorums.

`core.seam` reaches these names here. They load on first use, since they build on all other packages.
"""

from typing import TYPE_CHECKING

from agentlab.lazy import loading_on_use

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
    __getattr__ = loading_on_use(__name__, _MODULES)
