"""A real IPython kernel."""

import textwrap

import pytest
from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel(startup_timeout=120)

    def send(self, code):
        self.client.execute(textwrap.dedent(code), allow_stdin=True)

    def printed(self):
        """What the running cell prints, and the name of its error."""
        text = ""
        while True:
            content = (message := self.client.get_iopub_msg(timeout=120))["content"]
            text += content.get("text", "") + content.get("ename", "")
            if (
                content.get("execution_state") == "idle"
                and message["parent_header"]["msg_type"] == "execute_request"
            ):
                self.client.get_shell_msg(timeout=60)
                return text

    def cell(self, code):
        self.send(code)
        return self.printed()


@pytest.fixture
def kernel(server):
    running = Kernel()
    setup = f"""
        import asyncio, agentlab
        from agentlab import *
        agent = Agent("a", model=Endpoint("{server.url}/v1", "m"))
        async def hang(x): await asyncio.sleep(1000)
        panel = MoA(proposers=[agent, hang], aggregator=lambda quorum: quorum.succeeded[0], timeout=0.3)
    """
    assert running.cell(setup) == ""
    yield running
    running.client.stop_channels()
    running.manager.shutdown_kernel(now=True)
