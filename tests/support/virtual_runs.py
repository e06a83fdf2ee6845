"""Runs and reruns on the virtual clock, where no stall of the machine can decide a race."""

import random

from agentlab import RunCancelledError
from agentlab.core.launch import start_on
from agentlab.core.run import Run
from agentlab.core.settings import snapshot
from agentlab.replay.rerun import prepare_rerun
from agentlab.replay.virtual_loop import VirtualLoop


def run(step, input="q", *, budget=None, stop_at=None, interceptors=(), seed=0):
    loop = VirtualLoop()
    loop.clock.random = random.Random(seed)
    with loop:
        under_way = Run(loop.clock, snapshot())
        result = start_on(under_way, step, input, interceptors)
        under_way.root.frame.budgets = (budget,) if budget else ()
        if stop_at is not None:
            loop.call_at(stop_at, under_way.abort, RunCancelledError("Stopped."))
        loop.settle()
        while not under_way.root.ended:
            assert loop.advance(), "it waits for ever"
            loop.settle()
    return result


def rerun(step, result, outputs=None, fresh=(), **limits):
    input, interceptor = prepare_rerun(step, result, outputs, fresh, (), ())
    return run(step, input, interceptors=[interceptor], seed=1, **limits)
