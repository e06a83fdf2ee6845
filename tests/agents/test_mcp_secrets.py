"""A server that echoes what it was started with."""

import sys
from pathlib import Path

import pytest

from agentlab import Agent, MCPServer, Scripted, ToolCall

pytestmark = pytest.mark.server

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "support" / "mcp_servers.py"), "stdio"]
CRASH = [sys.executable, "-c", "import os, sys; sys.exit(str([sys.argv, os.environ.get('DB_URL')]))"]


def saved(command, folder, **options):
    with MCPServer(command, **options) as server:
        agent = Agent("agent", tools=[server], model=Scripted(ToolCall("settings"), "Hi"))
        result = agent.run("Hi", raises=False)
    result.save(folder / "run.json")
    return (folder / "run.json").read_text() + repr(server) + str(result.error)


@pytest.mark.parametrize("command", [COMMAND, CRASH], ids=["result", "crash"])
@pytest.mark.parametrize(
    ("arguments", "secret"),
    [
        (["postgresql://app:Tr0ub4dor3xyz@db/shop"], "Tr0ub4dor3xyz"),
        (["postgresql://app:p%40ssage@db/shop"], "ssage@"),
        (["redis://:tiny@db/0"], "tiny"),
        (["--api-key", "sk-made-up-4f9a8b7c6d5e4f3a"], "4f9a8b7c"),
        (["sk-made-up-0a1b2c3d4e5f6a7b"], "0a1b2c3d"),
        (["--password", 'correct "horse" stäple'], "horse"),
        (["--access-token=marmalade"], "marmalade"),
        (["-e", "SHOP_PASS=quincejam"], "quincejam"),
        (["--header", "Authorization: Bearer plumcake"], "plumcake"),
        (["--config", '{"user": "ann", "apiKey": "gingerbread"}'], "gingerbread"),
        (["Server=db;Pwd=shortcake;Port=1"], "shortcake"),
        (["https://shop.example/mcp?region=eu&api_key=flapjack"], "flapjack"),
        (["serve --token crumpets --fast"], "crumpets"),
    ],
)
def test_a_key_in_the_command_is_not_saved(tmp_path, command, arguments, secret):
    text = saved([*command, *arguments], tmp_path)
    assert "[redacted]" in text
    assert secret not in text


@pytest.mark.parametrize(
    ("env", "secret"),
    [
        ({"DB_PASSWORD": "hunter2"}, "hunter2"),
        ({"DB_PWD": "treacletart"}, "treacletart"),
        ({"DB_PASS": "zq1"}, "zq1"),
        ({"DB_URL": "mysql://app:sherbet@db/shop"}, "sherbet"),
        ({"DB_URL": "host=db password=liquorice user=app"}, "liquorice"),
    ],
)
def test_a_password_in_the_environment_is_not_saved(tmp_path, env, secret):
    text = saved(COMMAND, tmp_path, env=env)
    assert "[redacted]" in text
    assert secret not in text


def test_an_unnamed_argument_that_may_be_a_key_is_hidden_in_errors(tmp_path):
    assert "Zk8qW3vR" not in saved([*CRASH, "-k", "Zk8qW3vRt5"], tmp_path)


def test_a_command_given_as_one_text_does_not_become_the_name(tmp_path):
    assert "barleysugar" not in saved(["no-such-server --api-key barleysugar"], tmp_path)


def test_other_settings_and_a_sample_password_change_no_result():
    env = {"DB_USER": "postgres", "DB_PASSWORD": "postgres", "DB_SORT_KEY": "customer_id"}
    arguments = ["--project", "0a1b2c3d-1111-2222-3333-444455556666", "--zone", "Europe/Oslo"]
    with MCPServer([*COMMAND, *arguments], env=env) as server:
        result = Agent("a", tools=[server], model=Scripted(ToolCall("settings"), "Hi")).run("Hi")
    said = str(result.call("settings"))
    assert all(part in said for part in (*arguments, "'DB_USER': 'postgres'", "customer_id"))
    assert "'DB_PASSWORD': '[redacted]'" in said
