"""What a teacher needs: a cap on requests, solutions on request, and a table of who is stuck."""

import asyncio
import sys

import nbformat
import progress
import pytest
import workshop
from playback import LESSONS, tagged

import agentlab
from agentlab import Agent, MapReduce, Model, Reply

QUICKSTART, CHAINS = LESSONS[:2]


class Counting(Model):
    name, open, most = "counting", 0, 0

    async def complete(self, request, on_text):
        self.open += 1
        self.most = max(self.most, self.open)
        await asyncio.sleep(0.02)
        self.open -= 1
        return Reply("Fine.")


@pytest.mark.parametrize(("configured", "most"), [(32, 3), (100, 3), (2, 2)])
def test_the_environment_caps_the_requests_whatever_the_code_says(monkeypatch, configured, most):
    monkeypatch.setenv("AGENTLAB_MAX_CONCURRENCY", " 3 ")
    model = Counting()
    with agentlab.configure(max_concurrency=configured):
        MapReduce(Agent("a", model=model)).run(list("abcdefghijkl"))
    assert model.most == most


@pytest.mark.parametrize("cap", ["0", "-1", "two", "2.5"])
def test_a_cap_that_is_no_count_is_named(monkeypatch, cap):
    monkeypatch.setenv("AGENTLAB_MAX_CONCURRENCY", cap)
    with pytest.raises(ValueError, match="AGENTLAB_MAX_CONCURRENCY must be a whole number"):
        Agent("a", model=Counting()).run("Hi")


def test_a_solution_opens_only_on_request_and_can_be_kept_back(monkeypatch, tmp_path, capsys):
    shown = []
    monkeypatch.setattr(workshop, "display", shown.append)
    monkeypatch.setattr(workshop, "_lesson", QUICKSTART.stem)
    workshop.solution(show=False)
    assert not shown
    workshop.solution(show=True)
    assert "min_success=3" in shown[0].data
    monkeypatch.setattr(workshop, "HERE", tmp_path)
    workshop.solution(show=True)
    assert "Ask your teacher" in capsys.readouterr().out


def hand_in(file, lesson=QUICKSTART, said=None, *, looked=False, check=None, late=False):
    notebook = nbformat.read(lesson, 4)
    if said:
        tagged(notebook, "exercise").source = "raise SystemExit('this is never run')"
        tagged(notebook, "check").outputs = [nbformat.v4.new_output("stream", text=f"{said}\n")]
    if looked:
        opened = nbformat.v4.new_output("display_data", {"text/markdown": "Like so."})
        tagged(notebook, "solution").outputs = [opened]
    if check:
        tagged(notebook, "check").source = check
    if late:
        tagged(notebook, "exercise").execution_count = 99
    file.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, file)
    return file


def test_handed_in_notebooks_become_a_table_of_students_by_lessons(tmp_path, monkeypatch, capsys):
    folder, solved = tmp_path / "in", "✓ Solved."
    hand_in(folder / "Ana/notebooks/01_quickstart.ipynb", said=f"my own print\n{solved}")
    hand_in(folder / "Ana/notebooks/01_quickstart-Copy1.ipynb")
    hand_in(folder / "Ana/notebooks/two.ipynb", CHAINS, "✗ Not yet. Try \x1b[2Jthis.")
    hand_in(folder / "Bo/.ipynb_checkpoints/01_quickstart-checkpoint.ipynb", said=solved)
    hand_in(folder / "Bo/01_quickstart.ipynb")
    with_bom = hand_in(folder / "Zoë Li - 01_quickstart (1).ipynb", said=solved, looked=True)
    with_bom.write_bytes(b"\xef\xbb\xbf" + with_bom.read_bytes())
    hand_in(folder / "02_chains_Zoë_Li.ipynb", CHAINS, solved, late=True)
    hand_in(folder / "late/=cy.ipynb", said=solved, check="@workshop.check\ndef exercise(): pass")
    hand_in(folder / "late/di.ipynb", said=solved)
    (folder / "cut.ipynb").write_bytes(QUICKSTART.read_bytes()[:500])
    (folder / "list.ipynb").write_text("[]")
    nbformat.write(nbformat.v4.new_notebook(), folder / "Untitled.ipynb")
    monkeypatch.setattr(sys, "argv", ["progress.py", str(folder), "--csv", str(tmp_path / "table.csv")])

    assert progress.main() == 0

    assert (tmp_path / "table.csv").read_text("utf-8-sig").splitlines() == [
        "student,1,2",
        "'=cy,check edited,",
        "Ana,solved,stuck",
        "Bo,not tried,",
        'Zoë Li,"solved, saw solution",not checked',
        "di,solved,",
    ]
    out, err = capsys.readouterr()
    assert out.endswith("Ana is stuck in lesson 2: Try [2Jthis.\n")
    assert err.splitlines() == [
        "Passed over Untitled.ipynb: it is none of the lessons",
        "Passed over cut.ipynb: it cannot be read as a notebook",
        "Passed over list.ipynb: it cannot be read as a notebook",
    ]


def test_a_folder_without_lessons_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["progress.py", str(tmp_path)])
    assert progress.main() == 1
    assert "no notebook of a lesson" in capsys.readouterr().err
