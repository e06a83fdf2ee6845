"""How soon the explorer opens on a large run and a large evaluation, and answers a click, in real JupyterLab.

python benchmarks/explorer.py [CALLS]    # 10,000 unless given, and half as many rows

It needs the `test` extra and chromium.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests" / "support"))

import jupyter_lab  # noqa: E402
from views import runs  # noqa: E402

SETUP = f"""import sys; sys.path.insert(0, {str(HERE)!r})
from views import configure, runs
configure(progress=False)"""
EVALUATE = """from agentlab import Agent, Scripted, evaluate
def desk(slips):
    def answer(messages):
        number = int(messages[-1]["content"].split()[1])
        return str(number + (number % slips == 0))
    reader = Agent("reader", model=Scripted(lambda messages: messages[-1]["content"]))
    return reader >> Agent("writer", model=Scripted(answer))
rows = [{{"input": f"Ticket {{n}} " + "and some more words " * 20, "expected": str(n)}} for n in range({rows})]
result = evaluate({{"v1": desk(7), "v2": desk(11)}}, rows)"""

# Both time the page from the user's action to the first frame that has its answer.
OPEN = """async cell => {
    const app = window.jupyterapp, book = app.shell.currentWidget.content
    book.activeCellIndex = cell
    const began = performance.now()
    app.commands.execute("notebook:run-cell")
    while (!book.widgets[cell].node.querySelector(".al-detail pre")) await new Promise(requestAnimationFrame)
    return (performance.now() - began) / 1000
}"""
CLICK = """async (target, value) => {
    const panes = [...target.closest(".al-widget").querySelectorAll(".al-detail, .al-rows")]
    const before = panes.map(pane => pane.firstChild), opens = target.textContent.startsWith("Open")
    const isOpen = () => target.getAttribute("aria-pressed") === "true"
    const began = performance.now()
    if (value) Object.assign(target, {value}).dispatchEvent(new Event("change"))
    else target.click()
    while (opens ? !isOpen() : panes.every((pane, at) => pane.firstChild === before[at]))
        await new Promise(requestAnimationFrame)
    return (performance.now() - began) / 1000
}"""


def click_a_run(explorer: Any) -> list[float]:
    clicks = [explorer.get_by_role("button", name="Next", exact=True).evaluate(CLICK)]
    clicks += [spot.evaluate(CLICK) for spot in explorer.locator(".al-spot").all()[::-1][:6]]
    rows = explorer.get_by_role("listbox").get_by_role("option")
    return clicks + [rows.nth(row).evaluate(CLICK) for row in range(5, 10)]


def click_a_table(explorer: Any) -> list[float]:
    which = explorer.get_by_label("Which rows")
    clicks = [which.evaluate(CLICK, name) for name in ("wrong in v1", "flipped", "better in v2")]
    clicks.append(explorer.get_by_label("Later page").evaluate(CLICK))
    clicks.append(explorer.get_by_label("First pattern").evaluate(CLICK, "1"))
    clicks.append(explorer.get_by_role("button", name="Open the run of v1").evaluate(CLICK))
    rows = explorer.get_by_role("listbox", name="rows").get_by_role("option")
    return clicks + [rows.nth(row).evaluate(CLICK) for row in range(5, 10)]


def main() -> None:
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    jobs = {name: (f"result = runs({calls})[{name!r}]()", click_a_run) for name in runs(calls)}
    jobs["an evaluation"] = EVALUATE.format(rows=calls // 2), click_a_table
    cells = [each for making, _ in jobs.values() for each in (making, "result.explore()")]
    print(f"{'':18}  opens, s  sent, kB  a click: median, s  slowest, s")
    with tempfile.TemporaryDirectory() as folder, jupyter_lab.started(Path(folder)) as lab:
        book, frames = lab.open(SETUP, *cells), []
        traffic = lab.context.new_cdp_session(book.page)
        traffic.send("Network.enable")
        traffic.on("Network.webSocketFrameReceived", lambda event: frames.append(event["response"]))
        book.run(0)
        for number, (name, (_, click)) in enumerate(jobs.items(), 1):
            book.run(2 * number - 1)
            frames.clear()
            opening = book.page.evaluate(OPEN, 2 * number)
            sent = sum(len(frame["payloadData"]) for frame in frames) * 3 / 4  # they come as base64
            clicks = click(book.output(2 * number))
            print(
                f"{name:18}{opening:>10.2f}{sent / 1000:>10.0f}"
                f"{statistics.median(clicks):>20.3f}{max(clicks):>12.3f}"
            )


if __name__ == "__main__":
    main()
