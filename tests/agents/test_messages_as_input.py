"""Chat messages keep their roles, as an input and as a session's history, whichever SDK they come from."""

import base64

import numpy
import pandas as pd
import pytest
from documents import pdf, picture
from helpers import parrot, says
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from openai.types.chat import ChatCompletionMessage
from PIL import Image

import agentlab
from agentlab import Agent, Chain, File, MapReduce, MoA, Router, Scripted, Session, ToolCall

TALK = [("user", "My order is 17."), ("assistant", "Noted."), ("user", "Where is it?")]
DICTS = [{"role": role, "content": text} for role, text in TALK]


def turns(result):
    return [(each["role"], each["content"]) for each in result.messages if each["role"] != "system"]


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize(
    "messages",
    [
        DICTS,
        tuple(DICTS),
        numpy.array(DICTS),  # as a cell of a Parquet file is
        [DICTS[0], ChatCompletionMessage(role="assistant", content="Noted."), DICTS[2]],
        [HumanMessage(TALK[0][1]), AIMessage("Noted."), HumanMessage(TALK[2][1])],
        [*DICTS[:2], "Where is it?"],
    ],
    ids=["dicts", "tuple", "array", "openai", "langchain", "with a question after them"],
)
def test_a_conversation_keeps_its_roles(messages):
    assert turns(says("a").run(messages)) == TALK


def test_its_system_message_joins_the_instructions_once():
    agent = Agent("a", "Be kind.", model=Scripted("ok"))
    first = agent.run([{"role": "developer", "content": "Be brief."}, *DICTS])
    assert first.messages[0] == {"role": "system", "content": "Be kind.\n\nBe brief."}
    again = agent.run([*first.messages, {"role": "assistant", "content": "ok"}, "When?"])
    assert again.messages[:-2] == first.messages


def test_it_keeps_them_inside_patterns_and_after_loading(tmp_path):
    table = pd.Series([DICTS, DICTS])
    assert turns(MapReduce(says("a")).run(table).call("1.1")) == TALK
    team = MoA(proposers=[says("a")], aggregator=parrot("editor"))
    result = team.run(DICTS)
    assert turns(result.call("a")) == TALK
    assert "User: My order is 17.\n\nAssistant: Noted.\n\nUser: Where is it?" in result.output
    says("a").run(DICTS).save(tmp_path / "run.json")
    changed = Agent("a", "Other.", model=Scripted("ok"))
    assert turns(changed.rerun(agentlab.load(tmp_path / "run.json"))) == TALK
    assert Chain([lambda messages: messages, len]).run(DICTS).output == 3


def test_a_handoff_with_findings_keeps_them():
    def look() -> str:
        return "in Oslo"

    script = Scripted(ToolCall("look"), ToolCall("transfer_to_b"))
    agent = Agent("a", model=script, tools=[look], handoffs=[says("b")])
    result = agent.run([{"role": "system", "content": "Be brief."}, *DICTS]).call("b")
    assert turns(result)[:2] == TALK[:2]
    assert "in Oslo" in turns(result)[2][1]
    assert "Be brief." in result.messages[0]["content"]


def test_a_router_goes_by_the_last_message():
    seen = []
    router = Router([says("a"), says("b")], model=Scripted(lambda messages: seen.extend(messages) or "b"))
    assert turns(router.run(DICTS).call("b")) == TALK
    assert seen[-1]["content"] == "Where is it?"
    assert "My order is 17." in seen[0]["content"]


URL = f"data:image/png;base64,{encoded(picture())}"
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
    "chat, short": {"type": "image_url", "image_url": URL},
    "Responses": {"type": "input_image", "image_url": URL},
    "Anthropic": {"type": "image", "source": {"type": "base64", "data": encoded(picture())}},
    "File": File(picture()),
}
LOOK = {"type": "text", "text": "Look."}
AS_SENT = [("user", [LOOK, {"type": "image_url", "image_url": {"url": URL}}])]


@pytest.mark.parametrize("kind", IMAGES)
def test_an_image_in_a_message_is_an_image(kind):
    message = {"role": "user", "content": [LOOK, IMAGES[kind]]}
    assert turns(says("a").run([message])) == turns(says("a").run(message)) == AS_SENT
    assert turns(Session([says("a")], history=[message]).broadcast("Well?"))[0][1][1] == AS_SENT[0][1][1]


def test_so_is_one_among_bare_parts():
    assert turns(says("a").run([LOOK, IMAGES["chat"]])) == AS_SENT


def test_files_in_messages_are_read_like_any_other():
    exif = Image.Exif()
    exif[0x8825] = {18: "SECRET"}
    photo = {
        "type": "input_image",
        "image_url": f"data:image/jpeg;base64,{encoded(picture(format='JPEG', exif=exif))}",
    }
    report = {"type": "input_file", "filename": "a.pdf", "file_data": encoded(pdf("Sales fell."))}
    parts = says("a").run([{"role": "user", "content": [photo, report]}]).messages[-1]["content"]
    assert b"SECRET" not in base64.b64decode(parts[0]["image_url"]["url"].partition(",")[2])
    assert parts[2] == {"type": "text", "text": "Sales fell."}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([{"role": "user", "content": " "}], "empty input"),
        (DICTS[:2], r"end with the assistant.*Session"),
        (
            [{"role": "user", "content": [{"type": "input_image", "file_id": "f1"}]}],
            r"input\[0\].*File\(path\)",
        ),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": "https://example.org/a.png"}]}],
            "address",
        ),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "'input_audio'"),
        ([{"type": "item_reference", "id": "m1"}, DICTS[0]], "Responses format"),
    ],
)
def test_what_cannot_be_sent_is_refused(messages, words):
    with pytest.raises(ValueError, match=words):
        says("a").run(messages)


def test_a_session_points_to_its_history():
    with pytest.raises(ValueError, match="history="):
        Session([says("a")]).broadcast(DICTS)
    assert turns(Session([says("a")]).broadcast(DICTS[:1])) == TALK[:1]


@pytest.mark.parametrize(
    "rows",
    [
        [{"role": "user", "name": "Ann"}],
        [{"role": "chef", "content": "Soup"}],
        [{"type": "sales_call", "minutes": 4}],
        {"chat": DICTS},
    ],
)
def test_other_records_stay_data(rows):
    assert '{"' in parrot("a").run(rows).output


ASKED = {"role": "user", "content": [{"type": "input_text", "text": "Any bolts?"}]}
ANSWERED = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "We have 12."}],
}
ARGUMENTS = '{"item": "bolts"}'
CALL = {"type": "function_call", "id": "fc1", "call_id": "c1", "name": "stock", "arguments": ARGUMENTS}
TOOL_USE = {
    "Responses": [
        {"type": "reasoning", "id": "r1", "summary": []},
        CALL,
        {"type": "function_call_output", "call_id": "c1", "output": "12"},
    ],
    "parts as output": [
        CALL,
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "12"}]},
    ],
    "hosted": [{"type": "mcp_call", "id": "m1", "name": "stock", "arguments": ARGUMENTS, "output": "12"}],
    "Anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "tool_use", "id": "c1", "name": "stock", "input": {"item": "bolts"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "12"}]},
    ],
    "LangChain": [
        AIMessage("", tool_calls=[{"id": "c1", "name": "stock", "args": {"item": "bolts"}}]),
        ToolMessage("12", tool_call_id="c1"),
    ],
}


@pytest.mark.parametrize("kind", TOOL_USE)
def test_a_history_with_tools_reads_the_same_in_every_format(kind):
    messages, used = [ASKED, *TOOL_USE[kind], ANSWERED], f"(Called stock({ARGUMENTS}), which gave: 12)"
    history = Session([says("clerk")], history=messages).history
    assert history == [(None, "Any bolts?"), ("clerk", used), ("clerk", "We have 12.")]
    assert turns(says("a").run([*messages, "Nuts?"]))[1] == ("assistant", f"{used}\n\nWe have 12.")
    assert turns(says("a").run(messages[:-1]))[1:] == [("assistant", used), ("user", "Go on.")]


def test_an_image_from_a_tool_is_not_lost():
    output = {"type": "function_call_output", "call_id": "c1", "output": [IMAGES["Responses"]]}
    assert URL in str(
        Session([says("a")], history=[ASKED, CALL, output, ANSWERED]).broadcast("Sure?").messages
    )
