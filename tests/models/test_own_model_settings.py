"""Which instances of a user's `Model` share their replies."""

import asyncio
import copy
import dataclasses
import functools
import itertools
import json
import re
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import agentlab
from agentlab import Agent, Endpoint, MapReduce, Model, Reply

_numbers = itertools.count()


class Fresh(Model):
    """Each live reply is new, so two equal outputs are one shared reply."""

    name = "mine"

    async def complete(self, request, on_text):
        return Reply(f"reply {next(_numbers)}")


class Styled(Fresh):
    def __init__(self, style="plain", log=None, api_key=None):
        self.style, self.log, self.api_key = style, [] if log is None else log, api_key
        self.requests, self.tally, self.engine = 0, SimpleNamespace(tokens=0), None
        self.id = uuid.uuid4()

    async def prepare(self):
        self.engine = self.engine or threading.Lock()

    async def complete(self, request, on_text):
        self.requests += 1
        self.tally.tokens += 5
        await asyncio.to_thread(self.log.append, request)
        self.last = request
        return await super().complete(request, on_text)


@dataclasses.dataclass
class Declared(Model):
    style: str = "plain"
    requests: int = 0
    seen: list = dataclasses.field(default_factory=list)
    name = "mine"

    async def complete(self, request, on_text):
        self.requests += 1
        self.seen.append(request)
        return Reply(f"reply {next(_numbers)}")


@dataclasses.dataclass(slots=True)
class Slotted(Declared):
    style: str = "plain"


@pytest.fixture
def ask(tmp_path):
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        yield lambda model, question="q": Agent("a", model=model).run(question).output


def adding(number):
    return lambda other: other + number


SETTINGS = {
    "text": lambda n: f"style {n}",
    "number": lambda n: n / 10,
    "flag": bool,
    "list": lambda n: ["stop", n],
    "long list": lambda n: [0] * 500 + [n],
    "set": lambda n: {"a", "b", n},
    "dict": lambda n: {"a": {"b": n}},
    "path": lambda n: Path(f"adapter-{n}"),
    "object": lambda n: SimpleNamespace(client=SimpleNamespace(_url=f"host-{n}")),
    "closure": adding,
    "function": lambda n: [str.upper, str.lower][n],
    "lambda": lambda n: [lambda x: x + 1, lambda x: x + 2][n],
    "partial": lambda n: functools.partial(round, ndigits=n),
    "array": lambda n: np.insert(np.zeros(5000), 2500, n),
    "table": lambda n: pd.DataFrame({"x": [0] * 99 + [n] + [0] * 99}),
    "model": lambda n: Styled(n),
    "endpoint": lambda n: Endpoint("http://127.0.0.1:9/v1", "m", temperature=n),
}


@pytest.mark.parametrize("kind", [Styled, Declared, Slotted])
@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_only_equal_settings_share_a_reply(ask, kind, setting):
    first, other, same = (ask(kind(setting(n))) for n in (0, 1, 0))
    assert first == same != other


CELL = """
def dress(text):
    return text + {suffix!r}

class Mine(Fresh):
    {note}
    tone = {tone!r}

    def ending(self):
        return dress({ending!r})

    async def complete(self, request, on_text):
        return Reply((await super().complete(request, on_text)).text + self.ending() + self.tone + {last!r})
"""


def defined(**changes):
    """As when a cell is edited and run again."""
    names = {"Fresh": Fresh, "Reply": Reply, "__name__": "__main__"}
    exec(CELL.format(**dict.fromkeys(["suffix", "note", "tone", "ending", "last"], "") | changes), names)
    return names["Mine"]()


@pytest.mark.parametrize("part", ["suffix", "tone", "ending", "last"])
def test_changed_code_shares_no_reply(ask, part, kept):
    first = kept(Agent("a", model=defined()).run("q"))
    assert ask(defined(note='"""Mine."""  # reworded')) == first.output
    with agentlab.configure(cache_mode="replay"), pytest.raises(agentlab.CacheMissError, match="other code"):
        ask(defined(**{part: "!"}))
    assert ask(defined(**{part: "!"})) == ask(defined(**{part: "!"})) != first.output
    with agentlab.configure(cache=None):
        old, new = (Agent("a", model=each) for each in (defined(), defined(**{part: "!"})))
        assert [each.rerun(first).usage.calls for each in (old, new)] == [0, 1]
        found = agentlab.evaluate({"old": old, "new": new}, [{"input": "q", "expected": ""}])
    assert [output.endswith("!") for output in found.rows.output] == [False, True]


@pytest.mark.parametrize("code", ["", '"code": "2.7 0123456789", '], ids=["released", "another Python"])
def test_a_recording_whose_code_cannot_be_compared_still_hits(ask, tmp_path, code):
    first, path = ask(defined()), tmp_path / "cache.jsonl"
    text, count = re.subn(r'"code": "[^"]*", ', code, path.read_text())
    (tmp_path / "old.jsonl").write_text(text)
    with agentlab.configure(cache=tmp_path / "old.jsonl", cache_mode="replay"):
        assert (ask(defined(last="!")), count) == (first, 1)


def test_classes_that_were_made_around_other_texts_share_no_reply(ask):
    def saying(text):
        class Saying(Fresh):
            async def complete(self, request, on_text):
                return Reply(f"{text} {next(_numbers)}")

        return Saying()

    assert ask(saying("a")) == ask(saying("a")) != ask(saying("b"))


def test_a_rerun_asks_a_model_with_other_settings():
    model = Styled("a")
    first = Agent("a", model=model).run("q")
    same, twin, other = (Agent("a", model=each).rerun(first) for each in (model, Styled("a"), Styled("b")))
    assert first.output == same.output == twin.output != other.output


@pytest.mark.parametrize("kind", [Fresh, Styled, Declared])
def test_an_assignment_counts_until_it_is_undone(ask, kind):
    model = kind()
    model.style = "plain"
    first = ask(model)
    model.style = "loud"
    assert ask(model) != first
    model.style = "plain"
    assert ask(model) == first


def test_a_change_in_place_counts(ask):
    model = Styled({"tone": "dry"})
    first = ask(model)
    model.style["tone"] = "warm"
    assert ask(model) != first


@pytest.mark.parametrize("make", [Fresh, Styled, Declared, lambda: Styled("plain", [], "sk-made-up-1234")])
def test_state_is_no_setting_and_the_key_is_that_of_the_name_alone(ask, tmp_path, make):
    model = make()
    outputs = MapReduce(Agent("a", model=model)).run(list("abcde")).output
    assert ask(model, "a") == ask(make(), "a") == outputs[0]
    entries = (tmp_path / "cache.jsonl").read_text().splitlines()[1:]
    assert {name for entry in entries for name in json.loads(entry)["request"]} == {"model", "messages"}


def test_a_shared_log_and_a_counter_that_is_reset_change_nothing(ask):
    log = ["from before"]
    model, idle = Styled(log=log), Styled(log=log)
    first = ask(model)
    model.requests = 0
    assert ask(model) == ask(idle) == ask(Styled(log=log)) == first


def test_a_setting_counts_though_the_model_keeps_a_tally_beside_it(ask):
    class Tallying(Styled):
        async def complete(self, request, on_text):
            self.style["calls"] += 1
            return await super().complete(request, on_text)

    model = Tallying({"tone": "dry", "calls": 0})
    first = ask(model)
    assert ask(model) == ask(Tallying(model.style)) == first
    model.style["tone"] = "warm"
    assert ask(model) != first


def test_many_models_with_logs_keep_their_replies(ask):
    models = [Styled(number) for number in range(80)]
    assert list(map(ask, models)) == list(map(ask, models))


def test_replies_that_a_model_uses_up_still_tell_it_from_another(ask):
    class Queue(Fresh):
        def __init__(self, replies):
            self.replies = replies

        async def complete(self, request, on_text):
            return Reply(self.replies.pop())

    used = Queue(["a"])
    assert [ask(each) for each in (used, Queue(["b"]), Queue(["c"]), used)] == ["a", "b", "c", "a"]


def test_copies_keep_their_settings_apart(ask):
    model = Declared("a")
    first, twin = ask(model), copy.copy(model)
    twin.style = "b"
    assert ask(twin) != first == ask(model) == ask(cloudpickle.loads(cloudpickle.dumps(model)))


def test_settings_in_the_name_the_options_or_the_identity_keep_their_keys(ask, tmp_path):
    class Named(Fresh):
        def __init__(self, size, temperature):
            self.name, self.options = f"mine-{size}", {"temperature": temperature}

    class Own(Styled):
        def identity(self):
            return super().identity() | {"style": self.style}

    ask(Named("7b", 0.5))
    ask(Own("dry"))
    assert "settings" not in (tmp_path / "cache.jsonl").read_text()


def test_no_setting_is_written_down(ask, tmp_path):
    ask(Styled("postgresql://app:marzipan@db"))
    assert "marzipan" not in (tmp_path / "cache.jsonl").read_text()


def test_a_subclass_of_endpoint_has_settings_too(ask, server):
    class Prefixed(Endpoint):
        def __init__(self, prefix):
            super().__init__(f"{server.url}/v1", "m")
            self.prefix = prefix

        async def complete(self, request, on_text):
            return Reply(self.prefix + (await super().complete(request, on_text)).text)

    assert [ask(Prefixed(each)) for each in "aba"] == ["aecho q", "becho q", "aecho q"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", ["demos", "few_shot", "exemplar", "trainset", "deps", "verbose", "hooks"])
def test_another_frameworks_keyword_is_not_sent_to_the_server(name):
    with pytest.raises(TypeError, match=f"takes no {name}="):
        Agent("a", **{name: [("2+2", "4")]})
