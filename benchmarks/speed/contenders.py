"""One client in a process of its own: `contenders.py NAME URL`.

It reads the names of jobs from its input, does each, and prints the wall and CPU seconds.
Every client imports only what it needs, since the time to its first reply is measured too.
"""

import asyncio
import functools
import operator
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypedDict

MODEL, KEY, SYSTEM = "gpt-4o-mini", "no-key", "Be brief."
STEPS, WIDTH, WAIT_MS = 100, 100, 200
TIMEOUT = 600  # the openai package gives a connection 5 s, which a busy machine overruns in a fan-out
SLOW = [f"item {number}, wait={WAIT_MS}" for number in range(WIDTH)]
REQUESTS = {"first": 1, "chain": STEPS, "parallel": WIDTH}

Jobs = dict[str, Callable[[], Any]]
run = asyncio.Runner().run  # one loop throughout, so that connections are kept


def messages(text: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def plain_async(ask: Callable[[str], Awaitable[Any]]) -> Jobs:
    """For libraries whose way to orchestrate is ordinary async code."""

    async def chain(steps: int) -> Any:
        text = "ping"
        for _ in range(steps):
            text = await ask(text)
        return text

    async def parallel() -> Any:
        return await asyncio.gather(*map(ask, SLOW))

    return {
        "first": lambda: run(chain(1)),
        "chain": lambda: run(chain(STEPS)),
        "parallel": lambda: run(parallel()),
    }


def fast_transport() -> Any:
    """The openai package's aiohttp transport, which its own docs advise for concurrency."""
    import httpx2
    import openai

    return openai.DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=WIDTH, max_keepalive_connections=WIDTH)
    )


def openai_client(url: str) -> Any:
    import openai

    return openai.AsyncOpenAI(base_url=url, api_key=KEY, timeout=TIMEOUT, http_client=fast_transport())


def agentlab(url: str, *, through_litellm: bool = False) -> Jobs:
    from agentlab import Agent, Chain, Endpoint, MapReduce, configure

    configure(max_concurrency=WIDTH, progress=False)
    if through_litellm:
        agent = Agent("agent", SYSTEM, model=f"openai/{MODEL}", api_base=url, api_key=KEY)
    else:
        agent = Agent("agent", SYSTEM, model=Endpoint(url, MODEL, KEY))
    chain, spread = Chain([agent] * STEPS), MapReduce(agent)
    return {
        "first": lambda: agent.run("ping").output,
        "chain": lambda: chain.run("ping").output,
        "parallel": lambda: spread.run(SLOW).output,
    }


def langgraph(url: str) -> Jobs:
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    model = ChatOpenAI(
        model=MODEL, base_url=url, api_key=KEY, timeout=TIMEOUT, http_async_client=fast_transport()
    )

    class Text(TypedDict):
        text: str

    class Replies(TypedDict):
        replies: Annotated[list[str], operator.add]

    async def link(state: Text) -> Text:
        return {"text": (await model.ainvoke(messages(state["text"]))).content}

    async def item(state: Text) -> Replies:
        return {"replies": [(await link(state))["text"]]}

    # Each graph is compiled on first use, which is the warm-up for all but the first reply.
    @functools.cache
    def chain(steps: int) -> Any:
        graph = StateGraph(Text).add_sequence([(f"step{number}", link) for number in range(steps)])
        return graph.add_edge(START, "step0").compile()

    @functools.cache
    def spread() -> Any:
        graph = StateGraph(Replies).add_node(item)
        return graph.add_conditional_edges(
            START, lambda _: [Send("item", {"text": each}) for each in SLOW]
        ).compile()

    return {
        "first": lambda: run(chain(1).ainvoke({"text": "ping"}))["text"],
        "chain": lambda: run(chain(STEPS).ainvoke({"text": "ping"}, {"recursion_limit": STEPS + 1}))["text"],
        "parallel": lambda: run(spread().ainvoke({"replies": []}))["replies"],
    }


def agents_sdk(url: str) -> Jobs:
    from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent("agent", instructions=SYSTEM, model=OpenAIChatCompletionsModel(MODEL, openai_client(url)))

    async def ask(text: str) -> Any:
        return (await Runner.run(agent, text)).final_output

    return plain_async(ask)


def pydantic_ai(url: str) -> Jobs:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=openai_client(url)))
    agent = Agent(model, name="agent", instructions=SYSTEM)

    async def ask(text: str) -> Any:
        return (await agent.run(text)).output

    return plain_async(ask)


def bare_litellm(url: str) -> Jobs:
    import litellm

    async def ask(text: str) -> Any:
        reply = await litellm.acompletion(
            f"openai/{MODEL}", messages(text), api_base=url, api_key=KEY, max_retries=0
        )
        return reply.choices[0].message.content

    return plain_async(ask)


def bare_aiohttp(url: str) -> Jobs:
    import aiohttp

    @functools.cache
    def session() -> aiohttp.ClientSession:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=WIDTH))

    async def ask(text: str) -> Any:
        body = {"model": MODEL, "messages": messages(text)}
        async with session().post(f"{url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    return plain_async(ask)


OURS, OURS_LITELLM, LITELLM = "agentlab, Endpoint", "agentlab, litellm", "litellm alone"
BARE = "aiohttp alone"
PEERS = {"LangGraph": langgraph, "OpenAI Agents SDK": agents_sdk, "Pydantic AI": pydantic_ai}
CONTENDERS: dict[str, Callable[[str], Jobs]] = {
    BARE: bare_aiohttp,
    OURS: agentlab,
    **PEERS,
    LITELLM: bare_litellm,
    OURS_LITELLM: functools.partial(agentlab, through_litellm=True),
}


async def settle() -> None:
    """Let work that a client does after its replies, such as logging, end before the next one's turn."""
    for _ in range(200):
        before = time.process_time()
        await asyncio.sleep(0.03)
        if time.process_time() - before < 0.002:
            return


def main(name: str, url: str) -> None:
    jobs = CONTENDERS[name](url)
    for job in map(str.strip, sys.stdin):
        wall, cpu = time.perf_counter(), time.process_time()
        output = jobs[job]()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        if output != (["pong"] * WIDTH if job == "parallel" else "pong"):
            sys.exit(f"{name} gave a wrong output for {job}: {output!r:.200}")
        print("took", wall, cpu, flush=True)
        run(settle())
        print("idle", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
