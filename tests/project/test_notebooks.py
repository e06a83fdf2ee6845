"""The workshop. nbval compares the lessons' outputs (see notebooks/conftest.py); this checks the rest."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest
from exercise_answers import ANSWERS, SOLVED
from jupyter_core.utils import run_sync
from lesson_claims import CLAIMS
from playback import (
    HERE,
    LESSONS,
    entry_id,
    environment,
    new_kernel,
    play,
    printed,
    recording_of,
    solution_of,
    tagged,
)
from record import prune

import agentlab
from agentlab import Agent, Endpoint, Session
from agentlab.store.cache_file import CacheFile

pytestmark = pytest.mark.server

ROOT = HERE.parent
RELEASED = ROOT / "tests" / "formats" / "lessons-v1"
QUICKSTART, CHAINS, ROUTING = LESSONS[:3]
YOUR_OWN, WHOLE_LOOP = LESSONS[9], LESSONS[15]
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)


def entries(path):
    return path.read_bytes().splitlines()[1:] if path.exists() else []


def edited(lesson, old, new):
    notebook = nbformat.read(lesson, 4)
    (cell,) = (cell for cell in notebook.cells if old in cell.source)
    cell.source = cell.source.replace(old, new)
    return notebook


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    """Plays a lesson with these variables. All share one kernel, since starting one takes seconds."""
    kernel, scratch = new_kernel(), tmp_path_factory.mktemp("kernel")

    def run(notebook, personal, mode="replay", answers=(), **model):
        variables = {"AGENTLAB_MODEL": "", "AGENTLAB_BASE_URL": ""} | model
        variables |= {"AGENTLAB_CACHE_MODE": mode, "WORKSHOP_PERSONAL": str(personal)}
        notebook.cells.insert(0, nbformat.v4.new_code_cell(f"import os; os.environ.update({variables})"))
        return play(notebook, kernel, environment(mode, personal, scratch), answers)

    yield run
    if kernel.has_kernel:
        run_sync(kernel.shutdown_kernel)(now=True)


@pytest.fixture
def copy(tmp_path):
    """The lessons and the project's pytest settings, to be changed at will."""
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return shutil.copytree(HERE, tmp_path / "notebooks", ignore=shutil.ignore_patterns("personal"))


def run_in(folder, *arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


@each_lesson
def test_its_remarks_hold_each_answer_gets_its_verdict_and_all_that_is_recorded_is_used(
    lesson, learner, tmp_path
):
    notebook, claims = nbformat.read(lesson, 4), CLAIMS[int(lesson.name[:2])]
    prose = " ".join(" ".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown").split())
    assert [claim for claim in claims if claim not in prose] == []
    tried = {claim: nbformat.v4.new_code_cell(f"print(bool({test}))") for claim, test in claims.items()}
    notebook.cells += tried.values()
    cases = [(f"import re\n{solution_of(notebook)}", SOLVED), *ANSWERS[int(lesson.name[:2])]]
    right = sum(reason == SOLVED for _, reason in cases)
    assert min(right, len(cases) - right) >= 4

    played = learner(notebook, tmp_path, answers=[answer for answer, _ in cases])

    assert [claim for claim, cell in tried.items() if printed(cell) != "True"] == []
    assert played.early.startswith("✗ Run the cells above first")
    assert played.unsolved.startswith("✗ Not yet.")
    assert played.solved == SOLVED
    misjudged = [
        f"{answer}\nshould give {reason!r}, but gave {first!r} and then {second!r}"
        for (answer, reason), (first, second) in zip(cases, played.verdicts, strict=True)
        if first != second or reason not in first
    ]
    assert not misjudged, "\n\n".join(misjudged)
    assert sorted(played.used) == sorted(entry_id(line) for line in entries(recording_of(lesson)))


def test_a_check_that_comes_before_its_exercise_names_what_is_missing(learner, tmp_path):
    notebook = nbformat.read(CHAINS, 4)
    notebook.cells = [cell for cell in notebook.cells if "sturdy = " not in cell.source]
    notebook.cells.append(nbformat.v4.new_code_cell("first_words = str"))
    played = learner(notebook, tmp_path)
    assert played.unsolved == "✗ Run the cells above first, the exercise's too. Not defined so far: sturdy."


@each_lesson
def test_it_is_saved_to_be_read_without_a_kernel(lesson):
    text, notebook = lesson.read_text("utf-8"), nbformat.read(lesson, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # nbval would not compare a cell that has no count, or one that is marked for it.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "nbval" not in text.lower()
    assert '"image/png"' in text
    assert "...</td>" not in text  # pandas cut a reply short
    assert not re.search(
        r"vnd\.jupyter\.widget|\"stderr\"|site-packages|ipykernel_|/(home|Users|tmp)/\w+/", text
    )
    assert str(ROOT) + os.sep not in text
    assert len(text.encode()) < 250_000
    assert "once you trust this notebook" not in text
    assert not tagged(notebook, "solution").outputs
    assert all(solution_of(notebook).strip() not in cell.source for cell in notebook.cells)
    for link in re.findall(r"\]\(([\w./]+\.(?:ipynb|md))\)", text):
        assert (HERE / link).exists()


def test_a_class_server_gets_only_the_edited_prompts(learner, server, tmp_path):
    def attend(notebook):
        server.requests.clear()
        played = learner(
            notebook, tmp_path, "reuse", AGENTLAB_BASE_URL=f"{server.url}/v1", AGENTLAB_MODEL="big"
        )
        assert played.solved == "✓ Solved."
        return [seen.system for seen in server.requests]

    committed = recording_of(QUICKSTART).read_bytes()
    server.reply = lambda seen: "From the class server."
    assert attend(nbformat.read(ROUTING, 4)) == attend(nbformat.read(WHOLE_LOOP, 4)) == []
    changed = edited(QUICKSTART, "the app crashes for 40 customers", "all is well")
    support = "You found that all is well. Report this in one short sentence."
    editor = "Merge the answers into one sentence. Keep every fact."  # it reads that, in two panels
    assert attend(changed) == [support, editor, editor]
    assert {seen.body["model"] for seen in server.requests} == {"big"}
    assert "From the class server." in nbformat.writes(changed)

    assert attend(changed) == []
    assert len(entries(tmp_path / f"{QUICKSTART.stem}.jsonl")) == 3
    assert not entries(tmp_path / f"{ROUTING.stem}.jsonl")
    assert recording_of(QUICKSTART).read_bytes() == committed


def test_blame_needs_no_model_under_a_learner_s_own_settings(learner, tmp_path):
    notebook, spent = nbformat.read(WHOLE_LOOP, 4), nbformat.v4.new_code_cell("print(blamed.usage.calls)")
    notebook.cells.append(spent)
    learner(notebook, tmp_path, mode="")
    assert printed(spent) == "0"


def test_an_edited_prompt_goes_to_the_default_model_and_not_the_recorded_one(learner, tmp_path):
    changed = edited(QUICKSTART, "the app crashes in the PDF export", "all is well")
    # In replay mode the miss names the model that would have been loaded.
    changed.cells.insert(4, nbformat.v4.new_code_cell("print(miss.transcript.model[0])"))
    changed.cells[3].source = changed.cells[3].source.replace(
        "developer.run(question)", "miss = developer.run(question, raises=False)"
    )
    changed.cells.insert(5, nbformat.read(QUICKSTART, 4).cells[3])
    shown = changed.cells[4]
    learner(changed, tmp_path)
    assert printed(shown) == "local/HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.parametrize(("edits", "model"), [("small", "SmolLM2-360M-Instruct"), ("capable", "SmolLM3-3B")])
def test_a_learner_chooses_who_answers_an_edit_of_the_capable_model_s_lesson(edits, model, learner, tmp_path):
    changed = edited(YOUR_OWN, 'replay_capable_model(edits="small")', f"replay_capable_model({edits!r})")
    shown = nbformat.v4.new_code_cell("print(writer.run('Not recorded.', raises=False).transcript.model[0])")
    changed.cells.append(shown)
    # The kernel's next lesson must find the default model.
    changed.cells.append(nbformat.v4.new_code_cell("workshop.replay_capable_model('small')"))
    assert learner(changed, tmp_path).solved == SOLVED
    assert printed(shown) == f"local/HuggingFaceTB/{model}"


@pytest.mark.parametrize("name", ["01_quickstart", "07_mixture", "09_debate"])
def test_the_recordings_of_the_first_release_still_hit(name):
    recording = RELEASED / f"{name}.jsonl"
    lesson = runpy.run_path(str(RELEASED / "prompts.py"))[name[3:]]
    with agentlab.configure(cache=recording, cache_mode="replay"):
        replies = {
            exchange.reply for run in lesson() for call in run.record.walk() for exchange in call.exchanges
        }
    assert replies == {json.loads(line)["reply"]["text"] for line in entries(recording)}


def test_pruning_keeps_the_messages_that_a_dropped_entry_held(server, tmp_path):
    def read():
        file = CacheFile(recording)
        file.refresh()
        return {
            (key, sample): (list(entry.request["messages"]), entry.reply)
            for key, samples in file.entries.items()
            for sample, entry in samples.items()
        }

    recording = tmp_path / "recording.jsonl"
    session = Session([Agent("clerk", "Be brief. " * 20, model=Endpoint(f"{server.url}/v1", "big"))])
    with agentlab.configure(cache=recording):
        for text in ["One", "Two", "Three"]:
            session.broadcast(text)
    *_, (last, whole) = read().items()

    prune(recording, {last})

    assert len(whole[0]) == 6
    assert read() == {last: whole}


def test_one_command_records_a_lesson_on_another_model(copy, server):
    lesson, notebook = copy / CHAINS.name, nbformat.read(CHAINS, 4)
    notebook.cells = [cell for cell in notebook.cells if ".plot()" not in cell.source]  # for speed
    nbformat.write(notebook, lesson)
    server.reply = lambda seen: "Another title"

    done = run_in(copy, "record.py", "2", AGENTLAB_BASE_URL=f"{server.url}/v1", AGENTLAB_MODEL="big")

    assert done.returncode == 0, done.stderr
    # The local model's replies are stale now, and gone.
    assert {json.loads(line)["request"]["model"] for line in entries(recording_of(lesson))} == {"big"}
    assert "[ticket] Another title" in lesson.read_text("utf-8")


def test_nbval_fails_a_changed_answer_or_route_whatever_the_environment_says(copy, server):
    lesson, notebook = copy / ROUTING.name, nbformat.read(ROUTING, 4)
    setup, answer, route = [cell for cell in notebook.cells if cell.cell_type == "code"][:3]
    same_route = nbformat.v4.new_code_cell(route.source, execution_count=3, outputs=route.outputs)
    route.source = f"result = Router({{'bugs': str}}, lambda text: 'bugs').run('Hi')\n{route.source}"
    notebook.cells = [setup, answer, same_route, route]
    nbformat.write(notebook, lesson)
    recording = recording_of(lesson)
    recording.write_text(re.sub(r'("text": ")(?!\[)', r"\1No. ", recording.read_text("utf-8")), "utf-8")

    live = {"AGENTLAB_BASE_URL": server.url, "AGENTLAB_MODEL": "big", "AGENTLAB_CACHE_MODE": "refresh"}
    report = run_in(copy.parent, "-m", "pytest", "-n0", "--color=no", str(lesson), **live).stdout

    assert set(re.findall(r"Cell (\d): Cell outputs differ", report)) == {"1", "3"}, report
    assert "2 failed, 2 passed" in report
    assert server.requests == []


def test_one_member_alone_is_wrong_in_the_bill_of_lesson_13():
    quote = runpy.run_path(str(HERE / "quote.py"))
    bill = quote["team"].run(quote["ORDER"])
    mended = quote["team"].rerun(bill, outputs={"shades": "18"})

    assert list(bill.transcript.output) == ["84", "11", "95", "12", "107"]
    assert list(mended.transcript.output) == ["84", "18", "102", "0", "102"]
