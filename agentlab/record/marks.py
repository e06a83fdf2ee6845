"""What the record knows about a call beyond its input, its output and its origin."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Marks:
    scripted: bool = False  # its model is a fake. That stays true when the reply is reused or sampled
    reports: int = 0  # the requests that a function made by other means, through `report_usage`

    # Faults
    injected: str | None = None  # by `faulty`: "error", "hang", "outage", "latency" or "wrong"
    delay: float = 0.0  # the injected seconds
    draws: list[list[Any]] | None = None  # [settings, fault, delay] of each `faulty` around it, for a rerun

    # A function or a tool
    code: str | None = None  # a lambda's expression
    effect: str | None = None  # once a tool's own function has begun: "action" or "read"
    fingerprint: dict[str, str] | None = None  # a digest of its code, and one of each setting bound to it
    approver: str | None = None  # a digest of whoever was asked to approve it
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
    needs_all: bool = False  # it fails as soon as one of its calls does
    session: bool = False  # holds a session's turns
    present: list[str] | None = None  # on a session's turn: the agents that took part
    layers: list[list[Any]] | None = None  # a MoA's [needed, timeout, wait], for layers never reached too

    # A whole run
    quorums: list[list[Any]] | None = None  # [path, layer, needed, timeout, wait] of all that it might reach
    limits: list[Any] | None = None  # [max_concurrency, requests_per_minute, slots by model]
    simulated: bool = False
    from_version_1: bool = False  # so it holds no options of requests, and no draws

    # A call in a simulation
    cut_off: float | None = None  # its recorded model never answered, and was given up after this long
    stuck: bool = False  # it would have waited for ever

    # A call that is planned and has not run
    description: str | None = None
    route: str | None = None  # the label of the route that leads to it
    inlet: bool = False  # it takes the pattern's input
