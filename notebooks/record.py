"""Record the replies that the lessons lack, drop those they no longer use, and save fresh outputs.

The model is AGENTLAB_MODEL, else the local default, or the larger one where a lesson asks for it.
With nothing to record, none is loaded.
"""

import argparse
import base64
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from agentlab.store.cache_file import CacheFile
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from PIL import Image

from playback import LESSONS, Played, entry_id, environment, new_kernel, play, recording_of

_LIVE_VIEW = {"agentlab": "live"}
_WIDGET = "application/vnd.jupyter.widget-view+json"
# A card's graph shows only in a trusted notebook, so not on GitHub. A saved lesson has it as a picture below the card.
_NOTE = re.compile(r'<div class="al-untrusted">.*?</div>')
_DRAW_GRAPHS = """
def _draw_graph(ran):
    shown = ran.result
    if "al-untrusted" in getattr(shown, "_repr_html_", str)():
        import io
        from matplotlib import pyplot

        figure, png = shown.plot().figure, io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        pyplot.close(figure)
        display({"image/png": png.getvalue()}, raw=True)

get_ipython().events.register("post_run_cell", _draw_graph)
"""


def _play(lesson: Path, mode: str) -> Played:
    model = {name: value for name, value in os.environ.items() if name.startswith("AGENTLAB_")}
    keys = {name: value for name, value in os.environ.items() if name.endswith("_API_KEY")}
    kernel = new_kernel()
    with tempfile.TemporaryDirectory() as scratch:
        variables = model | keys | environment(mode, recording_of(lesson).parent, Path(scratch))
        if mode == "auto":
            variables["WORKSHOP_RECORDING"] = "1"
        try:
            return play(nbformat.read(lesson, 4), kernel, variables, prelude=_DRAW_GRAPHS)
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)


def _entries(recording: Path) -> dict[tuple[str, str], bytes]:
    """The recording's lines. A later one replaces an earlier one, as in the cache."""
    lines = recording.read_bytes().splitlines()[1:] if recording.exists() else []
    return {entry_id(line.decode()): line for line in lines}


def _replay(lesson: Path) -> Played | None:
    """None if a reply is missing, even where `raises=False` hides it."""
    try:
        played = _play(lesson, "replay")
    except CellExecutionError:
        return None  # if the cell itself is broken, the live run will say so
    return played if played.used <= _entries(recording_of(lesson)).keys() else None


def prune(recording: Path, used: set[tuple[str, str]]) -> None:
    """Keep only these entries, in the recording's own format version."""
    if not used:
        recording.unlink(missing_ok=True)
    elif len(recording.read_bytes().splitlines()) - 1 > len(used):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copyfile(_pruned(recording, used, Path(scratch, recording.name)), recording)
    Path(f"{recording}.lock").unlink(missing_ok=True)


def _pruned(recording: Path, used: set[tuple[str, str]], target: Path) -> Path:
    header = recording.read_bytes().splitlines()[0]
    kept = {entry: line for entry, line in _entries(recording).items() if entry in used}
    if json.loads(header)["version"] == 1:  # its lines stand alone, and keep the keys of their time
        target.write_bytes(b"\n".join([header, *kept.values(), b""]))
        return target
    # A line may refer to messages that a dropped one holds, so the cache writes each entry anew.
    old, new = CacheFile(recording), CacheFile(target)
    old.refresh()
    for key, sample in kept:
        new.append(old.entries[key][sample])
    return target


def _smaller(png: str) -> str:
    """A plot needs no more than 256 colours, which take a third of the room."""
    packed = io.BytesIO()
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, "png", optimize=True)
    return base64.b64encode(packed.getvalue()).decode()


def _save(lesson: Path, notebook: NotebookNode) -> None:
    """With outputs that read well without a kernel: no widgets, and nothing left of the live view."""
    for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.execution_count = number
        cell.outputs = [output for output in cell.outputs if output.get("metadata") != _LIVE_VIEW]
        for output in cell.outputs:
            data = output.get("data", {})
            data.pop(_WIDGET, None)
            if "text/html" in data:
                hidden = data["text/html"].replace(
                    '<div class="al-graph"', '<div class="al-graph-saved"'
                )
                data["text/html"] = _NOTE.sub("", hidden)
            if "image/png" in data:
                data["image/png"] = _smaller(data["image/png"])
            if "execution_count" in output:
                output.execution_count = number
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    nbformat.write(notebook, lesson)


def record(lesson: Path, *, anew: bool) -> Played:
    if anew:
        recording_of(lesson).unlink(missing_ok=True)
    played = None if anew else _replay(lesson)
    if played is None:
        model = os.environ.get("AGENTLAB_MODEL") or "its local model"
        print(f"{lesson.name}: recording {model}", flush=True)
        _play(lesson, "auto")
        played = _replay(lesson)
    if played is None:
        sys.exit(f"{lesson.name} sends other prompts each time it runs, so it cannot be replayed.")
    prune(recording_of(lesson), played.used)
    _save(lesson, played.notebook)
    return played


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="lessons, such as 3 7; by default all")
    parser.add_argument("--anew", action="store_true", help="discard the lessons' recordings first")
    arguments = parser.parse_args()
    lessons = {int(lesson.name[:2]): lesson for lesson in LESSONS}
    if unknown := set(arguments.numbers) - lessons.keys():
        parser.error(f"there is no lesson {min(unknown)}")
    failed = False
    for lesson in map(lessons.__getitem__, arguments.numbers or lessons):
        try:
            played = record(lesson, anew=arguments.anew)
        except CellExecutionError as error:
            print(f"{lesson.name}: {error}", file=sys.stderr)
            failed = True
            continue
        size = lesson.stat().st_size // 1000
        print(
            f"{lesson.name}: {len(played.used)} replies, {size} kB. Solution: {played.solved}",
            flush=True,
        )
        failed |= not played.solved.startswith("✓")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
