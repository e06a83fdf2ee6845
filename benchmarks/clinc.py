"""A sorting task for the benchmarks of examples and tuning, from files such as CLINC150's."""

import json
from pathlib import Path
from typing import Literal

import pandas

from agentlab import Agent


def sorter(routes: Path) -> Agent:
    """It is told each label's description, and its reply is bound to the labels."""
    described = json.loads(routes.read_bytes())
    menu = "\n".join(f"- {label}: {about}" for label, about in described.items())
    instructions = f"Say which of these topics the message is about.\n{menu}"
    return Agent("sorter", instructions, output_type=Literal[tuple(described)], temperature=0)


def sample(queries: Path, rows: int, seed: int) -> pandas.DataFrame:
    """Those that are out of scope are left out."""
    return pandas.read_csv(queries).query("route != 'nobody'").sample(rows, random_state=seed)
