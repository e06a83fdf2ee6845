"""The workshop. nbval compares the lessons' outputs (see notebooks/conftest.py); this checks the rest."""

import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from jupyter_core.utils import run_sync
from playback import HERE, LESSONS, entry_id, environment, new_kernel, play, recording_of, tagged

ROOT = HERE.parent
QUICKSTART, CHAINS, ROUTING = LESSONS[:3]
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

    def run(notebook, personal, mode="replay", **model):
        variables = {"AGENTLAB_MODEL": "", "AGENTLAB_BASE_URL": ""} | model
        variables |= {"AGENTLAB_CACHE_MODE": mode, "WORKSHOP_PERSONAL": str(personal)}
        notebook.cells.insert(0, nbformat.v4.new_code_cell(f"import os; os.environ.update({variables})"))
        return play(notebook, kernel, environment(mode, personal, scratch))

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
def test_only_the_solution_passes_and_the_recording_holds_just_what_is_used(lesson, learner, tmp_path):
    played = learner(nbformat.read(lesson, 4), tmp_path)
    assert played.unsolved.startswith("✗ Not yet.")
    assert played.solved == "✓ Solved."
    assert sorted(played.used) == sorted(entry_id(line) for line in entries(recording_of(lesson)))


@each_lesson
def test_it_is_saved_to_be_read_without_a_kernel(lesson):
    text, notebook = lesson.read_text("utf-8"), nbformat.read(lesson, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # nbval would not compare a cell that has no count, or one that is marked for it.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "nbval" not in text.lower()
    assert '"image/png"' in text
    assert not re.search(
        r"vnd\.jupyter\.widget|\"stderr\"|site-packages|ipykernel_|/(home|Users|tmp)/\w+/", text
    )
    assert str(ROOT) + os.sep not in text
    assert len(text.encode()) < 250_000
    assert tagged(notebook, "solution").source.startswith("<details>")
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
    assert attend(nbformat.read(ROUTING, 4)) == []
    changed = edited(QUICKSTART, "You are a support agent.", "You are a poet.")
    editor = "Merge the answers into one short answer."  # it reads the poet, in two panels
    assert attend(changed) == ["You are a poet. Give one tip, in one sentence.", editor, editor]
    assert {seen.body["model"] for seen in server.requests} == {"big"}
    assert "From the class server." in nbformat.writes(changed)

    assert attend(changed) == []
    assert len(entries(tmp_path / f"{QUICKSTART.stem}.jsonl")) == 3
    assert not entries(tmp_path / f"{ROUTING.stem}.jsonl")
    assert recording_of(QUICKSTART).read_bytes() == committed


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
