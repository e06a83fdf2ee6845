"""In a real IPython kernel."""

import sys
import time

import pytest
from helpers import until
from loopback import Answer

pytestmark = pytest.mark.server

BOTH_WAYS = "print(panel.run('x'), await panel.arun('y'))"


def test_run_and_await_and_settings_between_cells(kernel):
    assert kernel.cell(BOTH_WAYS) == "echo x echo y\n"
    kernel.cell("await asyncio.sleep(0); configure(model=Scripted('kept'))")
    assert kernel.cell("print(Agent('b').run('x'))") == "kept\n"
    assert kernel.cell("asyncio.run(agent.arun('x'))").startswith("RuntimeError")
    assert kernel.cell("allow_nested_loops(); print(asyncio.run(panel.arun('z')))").endswith("echo z\n")
    assert kernel.cell(BOTH_WAYS) == "echo x echo y\n"


@pytest.mark.parametrize("warm", [False, True])
def test_after_someone_else_applied_nest_asyncio(kernel, warm):
    kernel.cell("agent.run('x');" if warm else "pass")
    kernel.cell("import nest_asyncio; nest_asyncio.apply()")
    if sys.version_info < (3, 14):
        assert kernel.cell(BOTH_WAYS) == "echo x echo y\n"
    else:
        assert "nest-asyncio2" in kernel.cell(
            "try: panel.run('x')\nexcept AgentLabError as error: print(error)"
        )


@pytest.mark.parametrize("call", ["MapReduce(agent).run", "await MapReduce(agent).arun"])
def test_an_interrupt_stops_new_calls_and_keeps_finished_rows(kernel, server, call):
    server.play(Answer("fine", delay=0.05))
    kernel.send(f"configure(max_concurrency=2)\n{call}(['q'] * 5000)")
    until(lambda: len(server.requests) > 6)
    kernel.manager.interrupt_kernel()
    assert kernel.printed() in ("KeyboardInterrupt", "CancelledError")
    time.sleep(0.2)  # for requests that were already on the wire
    sent = len(server.requests)
    finished = int(kernel.cell("print((last_result().items.status == 'ok').sum())"))
    assert sent - 2 <= finished <= sent == len(server.requests) < 5000
    assert kernel.cell("print(agent.run('x'))") == "fine\n"


@pytest.mark.parametrize("call", ["judged.run", "await judged.arun"])
def test_a_human_is_asked_in_the_cell(kernel, call):
    kernel.send(f"judged = agent >> Human('you')\nprint({call}('x'))")
    assert kernel.client.get_stdin_msg(timeout=60)["content"]["prompt"] == "echo x\nyou> "
    kernel.client.input("looks fine")
    assert kernel.printed() == "looks fine\n"
