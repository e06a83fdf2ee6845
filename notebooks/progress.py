"""Who has solved which exercise, and who is stuck. It reads a folder of handed-in notebooks and runs none of them.

A student is named by their folder, or, where several hand in to one folder, by what they added to the file's name.
"""

import argparse
import json
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas

HERE = Path(__file__).parent
# From the least to the most that a student has shown.
STATES = [
    "not tried",
    "not checked",
    "check edited",
    "stuck",
    "solved, saw solution",
    "solved",
]

_SETUP = re.compile(r"""workshop\.setup\(\s*["'](\w+)""")
_COPY = re.compile(r"-Copy\d+$| ?\(\d+\)$|^Copy of ")
_NO_NAMES = {"notebooks", "agentlab"}  # folders that come with a copy of the repository


@dataclass(frozen=True)
class Cell:
    source: str
    tags: list[str]
    count: int  # 0 if it has not been run
    printed: str
    shows_markdown: bool


@dataclass(frozen=True)
class Work:
    file: Path
    lesson: str
    state: str
    hint: str


def code_cells(file: Path) -> list[Cell]:
    cells = json.loads(file.read_bytes())["cells"]
    return [
        Cell(
            "".join(cell["source"]).strip(),
            cell.get("metadata", {}).get("tags", []),
            cell.get("execution_count") or 0,
            "".join("".join(output.get("text", "")) for output in cell.get("outputs", ())).strip(),
            any("text/markdown" in output.get("data", ()) for output in cell.get("outputs", ())),
        )
        for cell in cells
        if cell["cell_type"] == "code"
    ]


def _bare(code: str) -> str:
    """The same whatever a formatter has done to it."""
    return re.sub(r"""[\s,()"']""", "", code)


def read_work(file: Path, lessons: dict[str, list[Cell]]) -> Work:
    cells = code_cells(file)
    named = (name for cell in cells for name in _SETUP.findall(cell.source))
    if not (lesson := next((name for name in named if name in lessons), None)):
        raise ValueError("it is none of the lessons")
    exercise, check = (
        next(cell for cell in lessons[lesson] if tag in cell.tags) for tag in ("exercise", "check")
    )
    checks = [cell for cell in cells if "@workshop.check" in cell.source]
    last = max(checks, key=lambda cell: cell.count, default=None)
    changed = all(_bare(cell.source) != _bare(exercise.source) for cell in cells)
    answered = max((cell.count for cell in cells if "exercise" in cell.tags), default=0)
    looked = any("workshop.solution" in cell.source and cell.shows_markdown for cell in cells)
    if last is None or _bare(last.source) != _bare(check.source):
        state = "check edited"
    elif not changed and last.printed in ("", check.printed):
        state = "not tried"
    elif not last.printed or answered > last.count:
        state = "not checked"
    elif last.printed.splitlines()[-1] == "✓ Solved.":  # the student's own code may print first
        state = "solved, saw solution" if looked else "solved"
    else:
        state = "stuck"
    hint = last.printed.rpartition("✗ ")[2] if last and state == "stuck" else ""
    return Work(file, lesson, state, _one_line(hint.removeprefix("Not yet. ")))


def _one_line(text: str) -> str:
    """Nothing that a terminal would obey."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def students(works: list[Work], root: Path) -> list[str]:
    """The name for each piece of work."""
    distinct = {(work.file.parent, work.lesson, _COPY.sub("", work.file.stem)) for work in works}
    counts = Counter((folder, lesson) for folder, lesson, _ in distinct)
    shared = {folder for (folder, _), count in counts.items() if count > 1}
    names = []
    for work in works:
        folder = work.file.parent
        parts = [part for part in folder.relative_to(root).parts if part not in _NO_NAMES]
        if folder in shared or not parts:
            lesson = re.escape(work.lesson).replace("_", "[_ -]")
            added = re.sub(f"(?i){lesson}", "", _COPY.sub("", work.file.stem))
            parts = [re.sub(r"[\s_-]+", " ", added).strip() or folder.resolve().name]
        names.append(_one_line("/".join(parts)))
    return names


def gather(root: Path) -> tuple[pandas.DataFrame, list[str]]:
    """A row for each student and lesson, and what was passed over. Of two copies, the further one counts."""
    lessons = {file.stem: code_cells(file) for file in HERE.glob("[0-9][0-9]_*.ipynb")}
    works, passed_over = [], []
    for file in sorted(root.rglob("*.ipynb")):
        if any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts):
            continue
        try:
            works.append(read_work(file, lessons))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if type(error) is ValueError else "it cannot be read as a notebook"
            passed_over.append(_one_line(f"{file.relative_to(root)}: {cause}"))
    rows = pandas.DataFrame(
        [
            (name, int(work.lesson[:2]), work.state, work.hint)
            for name, work in zip(students(works, root), works, strict=True)
        ],
        columns=["student", "lesson", "state", "hint"],
    )
    rows = rows.sort_values("state", key=lambda states: states.map(STATES.index), kind="stable")
    rows = rows.drop_duplicates(["student", "lesson"], keep="last")
    return rows.sort_values(["student", "lesson"]), passed_over


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the handed-in notebooks, at any depth")
    parser.add_argument("--csv", type=Path, help="also write the table to this file")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is no folder. If it is a zip file, unpack it first.")
    rows, passed_over = gather(arguments.folder)
    for line in passed_over:
        print(f"Passed over {line}", file=sys.stderr)
    if rows.empty:
        print(f"There is no notebook of a lesson in {arguments.folder}.", file=sys.stderr)
        return 1
    table = rows.pivot(index="student", columns="lesson", values="state").fillna("")
    print(table.to_string(), end="\n\n")
    for row in rows[rows.state == "stuck"].itertuples():
        print(f"{row.student} is stuck in lesson {row.lesson}: {row.hint[:200]}")
    if arguments.csv:
        # A spreadsheet would take a name that starts like a formula for one.
        table.index = table.index.str.replace(r"^(?=[=+@-])", "'", regex=True)
        table.to_csv(arguments.csv, encoding="utf-8-sig")
    return 0


if __name__ == "__main__":
    sys.exit(main())
