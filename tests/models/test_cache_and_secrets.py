"""Hiding keys changes no answer, the cache answers only its own request, and no paid reply is lost."""

import errno
import json
import pickle
import shutil
from pathlib import Path

import pytest
from helpers import parrot, python
from loopback import KEY, Answer, Server, run
from pydantic import BaseModel

import agentlab
from agentlab import Agent, Endpoint, FormatError, MapReduce
from agentlab.record import secrets
from agentlab.store.cache_file import CacheFile

directly_and_not = pytest.mark.parametrize("backend", ["endpoint", "openai"])


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def watched(request):
    return request.param


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for known in ("_secrets", "_keys"):
        monkeypatch.setattr(secrets, known, getattr(secrets, known))
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        yield tmp_path / "cache.jsonl"


@directly_and_not
def test_what_is_only_named_like_a_key_stays_in_the_answer(server, backend, watched, monkeypatch):
    monkeypatch.setenv("PARTITION_KEY", "customer_id_2024")
    monkeypatch.setenv("REPORT_KEY", "quarterly_totals_2024")
    said = "Group by customer_id_2024 for invoices-v2 and quarterly_totals_2024."
    server.play(said)
    chain = Agent("a", prompt_cache_key="invoices-v2", **server.model(backend)) >> parrot("next")
    assert [run(chain, watched=watched).output for _ in range(2)] == [said, said]


@directly_and_not
@pytest.mark.parametrize("status", [200, 400])
def test_a_real_key_that_a_server_echoes_reaches_no_file_or_view(
    server, backend, watched, status, cache, tmp_path, monkeypatch
):
    other = "zq8Kp2Lm9Xw4Rt7Yv1Bn"
    monkeypatch.setenv("ACME_KEY", other)
    server.play(Answer(f"Your keys are {KEY} and {other}.", status=status))
    result = run(Agent("a", **server.model(backend)), watched=watched)
    result.save(tmp_path / "run.json")
    files = [path.read_text("utf-8") for path in (cache, tmp_path / "run.json")]
    for text in [*files, repr(result), result._repr_html_(), result.transcript.to_csv()]:
        assert "[redacted]" in text
        assert KEY not in text
        assert other not in text


@directly_and_not
def test_prompts_that_differ_only_in_a_hidden_key_do_not_share_a_reply(server, backend, watched, monkeypatch):
    keys = "sk-first-0123456789", "sk-second-0123456789"
    monkeypatch.setenv("ONE_API_KEY", keys[0])
    monkeypatch.setenv("TWO_API_KEY", keys[1])
    server.play("one", "two")
    agent = Agent("a", **server.model(backend))
    assert [run(agent, key, watched=watched).output for key in keys * 2] == ["one", "two"] * 2


@directly_and_not
def test_an_option_named_like_a_secret_is_part_of_the_key(server, backend, watched):
    server.play("one", "two")
    agents = [Agent("a", stop_token=token, **server.model(backend)) for token in ("<|end|>", "<|stop|>")]
    assert [run(agent, watched=watched).output for agent in agents * 2] == ["one", "two"] * 2


@directly_and_not
def test_the_query_of_an_address_is_part_of_the_key(server, backend, watched):
    def agent(size):
        url = f"{server.url}/v1?deployment={size}"
        if backend == "endpoint":
            return Agent("a", model=Endpoint(url, "m", KEY))
        return Agent("a", model="openai/gpt-4o-mini", api_base=url, api_key=KEY)

    server.play("one", "two")
    assert [run(agent(size), watched=watched).output for size in ("small", "large") * 2] == ["one", "two"] * 2


def test_a_server_that_the_environment_chose_is_part_of_the_key(server, watched, monkeypatch, request):
    other = Server()
    request.addfinalizer(other.stop)
    server.play("one")
    other.play("two")
    outputs = []
    for each in (server, other) * 2:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{each.url}/v1")
        outputs.append(run(Agent("a", model="openai/gpt-4o-mini", api_key=KEY), watched=watched).output)
    assert (outputs, len(server.requests), len(other.requests)) == (["one", "two"] * 2, 1, 1)


class Grade(BaseModel):
    stars: int


@directly_and_not
def test_a_reply_that_does_not_fit_the_type_is_asked_anew(server, backend, watched):
    rater = Agent("a", output_type=Grade, **server.model(backend))
    server.play("Quite good.")
    assert not run(rater, watched=watched).ok
    server.play('{"stars": 4}')
    with agentlab.configure(cache_mode="replay"):
        assert not run(rater, watched=watched).ok
    assert run(rater, watched=watched).output == Grade(stars=4)
    assert run(rater, watched=watched).usage.calls == 0


@directly_and_not
def test_a_lock_that_cannot_be_opened_stops_the_run_before_it_pays(server, backend, watched, cache):
    Path(f"{cache}.lock").mkdir()
    result = run(MapReduce(Agent("a", **server.model(backend))), list(range(200)), watched=watched)
    assert isinstance(result.error, FormatError)
    assert "cannot be written" in str(result.error)
    assert not server.requests


@directly_and_not
def test_when_the_disk_fills_every_reply_that_arrived_is_in_the_record(
    server, backend, watched, cache, monkeypatch
):
    append = CacheFile.append

    def append_until_full(file, entry):
        if cache.stat().st_size > 2000:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(file, entry)

    mapped = MapReduce(Agent("a", **server.model(backend)))
    with monkeypatch.context() as patch, agentlab.configure(max_concurrency=4):
        patch.setattr(CacheFile, "append", append_until_full)
        result = run(mapped, list(range(40)), watched=watched)
    assert "No space left" in str(result.error)
    assert (result.transcript.status == "ok").sum() == len(server.requests) < 20
    assert mapped.rerun(result).output == [f"echo {number}" for number in range(40)]
    assert len(server.requests) == 40


def test_a_pickled_agent_carries_its_key_and_a_pickled_result_does_not(server):
    agent = Agent("a", **server.model())
    result = pickle.loads(pickle.dumps(agent)).run("q")
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in pickle.dumps(result)


@directly_and_not
@pytest.mark.server
def test_the_workers_of_a_fork_pool_inside_a_step_run_agents(server, backend):
    model = f"agentlab.Endpoint('{server.url}/v1', 'm')" if backend == "endpoint" else "'openai/gpt-4o-mini'"
    options = {} if backend == "endpoint" else {"api_base": f"{server.url}/v1", "api_key": KEY}
    done = python(f"""
        import multiprocessing, agentlab
        agent = agentlab.Agent("a", model={model}, **{options})

        def ask(text):
            return agent.run(text).output

        def in_pool(texts):
            ask("the parent has a connection")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return [*pool.map(ask, texts), ask("and keeps it")]

        print(agentlab.step(in_pool).run(["x", "y"]).output)
    """)
    assert done.stdout.strip() == "['echo x', 'echo y', 'echo and keeps it']", done.stderr


def test_a_version_1_cache_is_added_to_in_its_own_format(server, cache):
    shutil.copy(Path(__file__).parents[1] / "formats" / "cache-v1.jsonl", cache)
    before = cache.read_bytes()
    agent = Agent("a", **server.model())
    assert [agent.run("q").usage.calls for _ in range(2)] == [1, 0]
    added = cache.read_bytes().removeprefix(before)
    assert json.loads(added)["request"]["messages"] == [{"role": "user", "content": "q"}]


def test_a_long_text_is_stored_once(server, cache):
    rules = "Answer in full sentences, and name your sources. " * 20
    MapReduce(Agent("a", rules, **server.model())).run(list(range(20))).save(saved := cache.with_name("run"))
    assert [path.read_text("utf-8").count(rules.strip()) for path in (cache, saved)] == [1, 1]


def test_deleting_a_line_costs_only_its_own_reply(server, cache):
    agent = Agent("a", "Be brief. " * 20, **server.model())
    for text in "xyz":
        agent.run(text)
    header, _, *rest = cache.read_bytes().splitlines(keepends=True)
    cache.write_bytes(b"".join([header, *rest]))
    assert [agent.run(text).usage.calls for text in "xyzx"] == [1, 0, 0, 0]
