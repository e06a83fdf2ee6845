"""What the record knows about a call beyond its input and output. The names are those of saved runs."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Marks:
    # Where its output came from, if not from a live model
    scripted: bool = False
    reused: bool = False  # a rerun took it from the earlier run
    edited: bool = False  # a rerun was given it in `outputs=`
    live: bool = False  # a rerun really made this request, tool call or question
    given: bool = False  # a session's reply that came in `history=`, with no call behind it
    left_out: bool = False  # a rerun went without this member of a quorum
    reported: bool = False  # its attempts are a function's own word, through `report_usage`
    injected: str | None = None  # by `faulty`: "error", "hang", "outage", "latency" or "wrong"
    delay: float = 0.0  # the injected seconds
    draws: list[list[Any]] | None = None  # [settings, fault, delay] of each `faulty` around it, for a rerun

    code: str | None = None  # a lambda's expression
    server: str | None = None  # the MCP server of a tool, since two may offer the same name

    # Its time
    timeout: float | None = None  # the limit that ended it; None also if its own code raised TimeoutError
    batch: int | None = None  # equal for siblings that were started together

    # A decision
    chosen: list[str] | None = None  # the labels of the routes that it took
    scores: dict[str, float] | None = None  # of each label, where it went by nearness in meaning
    threshold: float | None = None  # the score that a label had to reach
    nearest: list[list[Any]] | None = None  # [text, label, similarity] of the examples most like its input
    handed_over: bool = False  # the scores were not clear, so a model was asked
    by: str | None = None  # what decided, where that was no model

    # A pattern
    session: bool = False  # holds a session's turns
    present: list[str] | None = None  # on a session's turn: the agents that took part
    layers: list[list[Any]] | None = None  # a MoA's [needed, timeout, wait], for layers never reached too

    # A whole run
    quorums: list[list[Any]] | None = None  # [path, layer, needed, timeout, wait] of all that it might reach
    from_version_1: bool = False  # so it holds no options of requests, and no draws

    # A call in a simulation
    simulated: bool = False
    cut_off: float | None = None  # its recorded model never answered, and was given up after this long
    stuck: bool = False  # it would have waited for ever
    assumed: bool = False  # no recorded run reached it, so its answer is made up

    # A call that is planned and has not run
    description: str | None = None
    route: str | None = None  # the label of the route that leads to it
    inlet: bool = False  # it takes the pattern's input
