"""A user's subclass of `Model`."""

import asyncio

import pytest
from loopback import run

import agentlab
from agentlab import Agent, Budget, BudgetError, Chain, MapReduce, Model, ModelError, Reply, ToolCall


class Plays(Model):
    name = "mine"

    def __init__(self, *outcomes):
        self.outcomes, self.requests = list(outcomes), []

    async def complete(self, request, on_text):
        self.requests.append(request)
        outcome = self.outcomes.pop(0) if len(self.outcomes) > 1 else self.outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class SdkError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def test_it_is_cached_and_recorded(tmp_path):
    model = Plays(Reply("Lima", tokens_in=5, tokens_out=1, cost=0.25))
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        first, again = [Agent("a", model=model, temperature=0).run("q") for _ in range(2)]
    assert (again.output, first.transcript.model[0], first.usage.cost) == ("Lima", "mine", 0.25)
    assert [request.options for request in model.requests] == [{"temperature": 0}]


@pytest.mark.parametrize(
    "fault", [ModelError("busy", retryable=True), ConnectionResetError(), TimeoutError(), SdkError(529)]
)
def test_a_passing_fault_is_retried(fault):
    assert Agent("a", model=Plays(fault, Reply("fine"))).run("q").output == "fine"


@pytest.mark.parametrize("fault", [ModelError("no"), KeyError("bug"), SdkError(401)])
def test_any_other_fault_is_raised_as_it_is(fault):
    assert Agent("a", model=Plays(fault, Reply("fine"))).run("q", raises=False).error is fault


@pytest.mark.parametrize(("slots", "limit", "peak"), [(None, 3, 3), (2, 3, 2)])
def test_limits_hold(slots, limit, peak):
    active, seen = set(), []

    class Slow(Model):
        name = "slow"

        async def complete(self, request, on_text):
            active.add(id(request))
            await asyncio.sleep(0.01)
            seen.append(len(active))
            active.remove(id(request))
            return Reply("ok")

    Slow.slots = slots
    with agentlab.configure(max_concurrency=limit):
        MapReduce(Agent("a", model=Slow())).run(list("abcdefgh"))
    assert max(seen) == peak


@pytest.mark.parametrize(
    ("reply", "budget", "requests", "cause"),
    [
        (Reply("ok"), {"calls": 2}, 2, "used up"),
        (Reply("ok", tokens_in=4, tokens_out=1), {"tokens": 15}, 3, "used up"),
        (Reply("ok", cost=0.25), {"cost": 1}, 4, "used up"),
        (Reply("ok", tokens_in=4, tokens_out=1), {"cost": 1}, 1, "price of mine is unknown"),
    ],
)
def test_budgets_hold(reply, budget, requests, cause):
    model = Plays(reply)
    with pytest.raises(BudgetError, match=cause):
        Chain([Agent("a", model=model)] * 9).run("q", budget=Budget(**budget))
    assert len(model.requests) == requests


def test_it_can_call_tools_and_gets_its_own_fields_back():
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    calling = Reply(None, tool_calls=[ToolCall("double", {"n": 4})], provider_fields={"state": "s1"})
    model = Plays(calling, Reply("8"))
    Agent("a", tools=[double], model=model).run("q")
    asked, answered = model.requests[1].messages[-2:]
    assert (asked["state"], answered["content"]) == ("s1", "8")


class FromAThread(Model):
    name = "threaded"

    async def complete(self, request, on_text):
        await asyncio.to_thread(lambda: [on_text(piece) for piece in ("one", " two")])
        return Reply("one two")


@pytest.mark.parametrize(
    ("model", "shown"), [(Plays(Reply("whole")), ["whole"]), (FromAThread(), ["one", " two"])]
)
def test_its_text_is_shown_whether_it_streams_or_not(model, shown):
    async def pieces():
        return [event.data async for event in Agent("a", model=model).stream("q") if event.type == "text"]

    assert asyncio.run(pieces()) == shown


def test_a_model_that_changes_its_request_spoils_no_retry():
    class Careless(Plays):
        async def complete(self, request, on_text):
            self.system = request.messages.pop(0)["content"]
            return await super().complete(request, on_text)

    model = Careless(ModelError("busy", retryable=True, retry_after=0), Reply("fine"))
    assert (Agent("a", "Be brief.", model=model).run("q").output, model.system) == ("fine", "Be brief.")


def _sync(self, request, on_text): ...


async def _too_few(self, request): ...


async def _generator(self, request, on_text):
    yield "piece"


@pytest.mark.parametrize("complete", [_sync, _too_few, _generator])
def test_a_wrong_kind_of_method_is_refused_where_the_class_is_written(complete):
    with pytest.raises(TypeError, match=r"async def complete\(self, request, on_text\)"):
        type("Mine", (Model,), {"name": "mine", "complete": complete})


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (Plays("text"), r"return Reply\(text\)"),
        (Plays(None), "not NoneType"),
        (type("Nameless", (Model,), {})(), "needs a name"),
        (type("Idle", (Model,), {"name": "idle"})(), "needs the method"),
        (type("Stranger", (), {"name": "x", "complete": _sync})(), r"subclass of agentlab\.Model"),
    ],
)
def test_other_mistakes_name_the_remedy(model, remedy):
    with pytest.raises((TypeError, NotImplementedError), match=remedy):
        raise run(Agent("a", model=model), watched=False).error


@pytest.mark.parametrize(
    "wrong", [{"text": {"a": 1}}, {"tool_calls": [{"name": "f"}]}, {"cost": "1"}, {"tokens_in": -1}]
)
def test_a_reply_refuses_what_would_spoil_the_record(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        Reply(**wrong)
