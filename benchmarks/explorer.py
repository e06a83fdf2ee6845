"""How soon the explorer opens on a large run and answers a click, in real JupyterLab.

python benchmarks/explorer.py [CALLS]    # 10,000 unless given; needs the `test` extra and chromium
"""

import statistics
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests" / "support"))

import jupyter_lab  # noqa: E402
from views import runs  # noqa: E402

SETUP = f"""import sys; sys.path.insert(0, {str(HERE)!r})
from views import configure, runs
configure(progress=False)"""

# Both time the page from the user's action to the first frame that has its answer.
OPEN = """async cell => {
    const app = window.jupyterapp, book = app.shell.currentWidget.content
    book.activeCellIndex = cell
    const began = performance.now()
    app.commands.execute("notebook:run-cell")
    while (!book.widgets[cell].node.querySelector(".al-detail pre")) await new Promise(requestAnimationFrame)
    return (performance.now() - began) / 1000
}"""
CLICK = """async target => {
    const panes = [...target.closest(".al-widget").querySelectorAll(".al-detail, .al-rows")]
    const before = panes.map(pane => pane.firstChild)
    const began = performance.now()
    target.click()
    while (panes.every((pane, at) => pane.firstChild === before[at])) await new Promise(requestAnimationFrame)
    return (performance.now() - began) / 1000
}"""


def main() -> None:
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    names = list(runs(calls))
    cells = [each for name in names for each in (f"result = runs({calls})[{name!r}]()", "result.explore()")]
    print(f"{'':18}  opens, s  sent, kB  a click: median, s  slowest, s")
    with tempfile.TemporaryDirectory() as folder, jupyter_lab.started(Path(folder)) as lab:
        book, frames = lab.open(SETUP, *cells), []
        traffic = lab.context.new_cdp_session(book.page)
        traffic.send("Network.enable")
        traffic.on("Network.webSocketFrameReceived", lambda event: frames.append(event["response"]))
        book.run(0)
        for number, name in enumerate(names, 1):
            book.run(2 * number - 1)
            frames.clear()
            opening = book.page.evaluate(OPEN, 2 * number)
            sent = sum(len(frame["payloadData"]) for frame in frames) * 3 / 4  # they come as base64
            explorer = book.output(2 * number)
            following = explorer.get_by_role("button", name="Next", exact=True)
            clicks = [following.evaluate(CLICK)]
            clicks += [spot.evaluate(CLICK) for spot in explorer.locator(".al-spot").all()[::-1][:6]]
            rows = explorer.get_by_role("listbox").get_by_role("option")
            clicks += [rows.nth(row).evaluate(CLICK) for row in range(5, 10)]
            print(
                f"{name:18}{opening:>10.2f}{sent / 1000:>10.0f}"
                f"{statistics.median(clicks):>20.3f}{max(clicks):>12.3f}"
            )


if __name__ == "__main__":
    main()
