"""Multi-agent orchestration for notebooks: see what happened, break it on purpose, measure the team."""

from agentlab.agents.agent import Agent
from agentlab.agents.decision import decide
from agentlab.agents.files.file import File
from agentlab.agents.human import Human
from agentlab.agents.tools.mcp_server import MCPServer
from agentlab.agents.tools.tool import Tool
from agentlab.core.authoring import current_call, fan_out, note, report_usage
from agentlab.core.budget import Budget
from agentlab.core.errors import (
    AgentLabError,
    BudgetError,
    CacheMissError,
    DecisionError,
    FormatError,
    LimitError,
    ModelError,
    QuorumError,
    RoutingError,
    RunCancelledError,
    UnknownOutcomeError,
    UnsafeRerunError,
)
from agentlab.core.frame import Event
from agentlab.core.launch import last_result
from agentlab.core.loop import allow_nested_loops
from agentlab.core.quorum import QuorumResult, format_references
from agentlab.core.result import Result, derive
from agentlab.core.settings import configure
from agentlab.core.step import Chain, Step, step
from agentlab.core.structure import Structure
from agentlab.core.tracebacks import hide_from_pytest as _hide_from_pytest
from agentlab.lab.diff import diff
from agentlab.lab.evaluation.evaluate import evaluate
from agentlab.lab.evaluation.reports import last_evaluation
from agentlab.lab.history import runs
from agentlab.lab.loading import load
from agentlab.lab.quorum.what_if import what_if
from agentlab.lab.quorum.widget import QuorumLab
from agentlab.lab.routing.report import evaluate_routing
from agentlab.lab.routing.widget import RoutingLab
from agentlab.lab.simulation.simulate import simulate
from agentlab.lab.simulation.sweep import sweep
from agentlab.lab.teams.search import find_team
from agentlab.lab.tuning.tune import atune, tune
from agentlab.models.base import Model, Reply, Request, ToolCall
from agentlab.models.providers.endpoint import Endpoint
from agentlab.models.scripted import Scripted
from agentlab.patterns.cascade import Cascade
from agentlab.patterns.combinators import at_least, branch, loop, parallel, race
from agentlab.patterns.consensus import Consensus
from agentlab.patterns.debate import Debate
from agentlab.patterns.mapreduce import MapReduce
from agentlab.patterns.moa import Layer, LayerOutput, MoA
from agentlab.patterns.refine import Refine
from agentlab.patterns.router import Router
from agentlab.patterns.session import IgnoreMessage, OrchestrationAgent, Session
from agentlab.patterns.supervisor import Supervisor
from agentlab.replay.faults import Outage, faulty

_hide_from_pytest()

__all__ = [
    "Agent",
    "AgentLabError",
    "Budget",
    "BudgetError",
    "CacheMissError",
    "Cascade",
    "Chain",
    "Consensus",
    "Debate",
    "DecisionError",
    "Endpoint",
    "Event",
    "File",
    "FormatError",
    "Human",
    "IgnoreMessage",
    "Layer",
    "LayerOutput",
    "LimitError",
    "MCPServer",
    "MapReduce",
    "MoA",
    "Model",
    "ModelError",
    "OrchestrationAgent",
    "Outage",
    "QuorumError",
    "QuorumLab",
    "QuorumResult",
    "Refine",
    "Reply",
    "Request",
    "Result",
    "Router",
    "RoutingError",
    "RoutingLab",
    "RunCancelledError",
    "Scripted",
    "Session",
    "Step",
    "Structure",
    "Supervisor",
    "Tool",
    "ToolCall",
    "UnknownOutcomeError",
    "UnsafeRerunError",
    "allow_nested_loops",
    "at_least",
    "atune",
    "branch",
    "configure",
    "current_call",
    "decide",
    "derive",
    "diff",
    "evaluate",
    "evaluate_routing",
    "fan_out",
    "faulty",
    "find_team",
    "format_references",
    "last_evaluation",
    "last_result",
    "load",
    "loop",
    "note",
    "parallel",
    "race",
    "report_usage",
    "runs",
    "simulate",
    "step",
    "sweep",
    "tune",
    "what_if",
]
