// The explorer of an evaluation: the patterns, the rows, the selected row, and below them one answer's run.
import { button, enable, make, settling, widget } from "./parts.js";
import { rowList } from "./rows.js";
import { stopButton } from "./run_controls.js";
import { runPanel } from "./run_panel.js";

/** One of the patterns that are compared, with its figures. */
function patternSide(link, side) {
  const { names } = link.get("sides");
  const options = names.map((name, number) => make("option", { value: number }, name));
  const choice = make("select", { "aria-label": side ? "Second pattern" : "First pattern" }, ...options);
  const figures = make("div");
  const pause = settling(update);
  const ask = button("", () => {
    link.send("blame_all", { pattern: link.get("sides").shown[side].pattern });
    pause.begin();
  });

  function update() {
    const { unsearched } = link.get("sides").shown[side];
    const rows = `${unsearched.toLocaleString("en")} ${unsearched === 1 ? "row" : "rows"}`;
    ask.textContent = unsearched ? `Who broke it? (${rows})` : "Who broke it?";
    enable(
      ask,
      unsearched > 0 && !(pause.active || link.get("running") || link.isPending("blame_all", "choose")),
    );
  }

  choice.addEventListener("change", () => link.send("choose", { side, pattern: Number(choice.value) }));
  link.watch("sides", (sides) => {
    if (!link.isPending("choose")) choice.value = sides.shown[side].pattern;
    figures.innerHTML = sides.shown[side].html;
    update();
  });
  link.watch("running", update);
  link.onPending(update);
  return make("div", {}, make("div", { class: "al-row" }, choice, ask), figures);
}

function openButton(link, side) {
  const open = button("", () => link.send("open", { number: link.get("row").number, side }));
  function update() {
    const { names, shown } = link.get("sides");
    open.textContent = names.length > 1 ? `Open the run of ${names[shown[side].pattern]}` : "Open the run";
    open.setAttribute("aria-pressed", String(link.get("opened") === side));
    enable(open, link.get("row").runs[side] && !link.get("running"));
  }
  for (const trait of ["sides", "row", "opened", "running"]) link.watch(trait, update);
  return open;
}

export default widget((link) => {
  const sides = link.get("sides").shown.map((_, side) => side);
  const rows = rowList(link, "rows", (number) => link.send("table_pick", { number }), "table_");
  const detail = make("div", {
    class: "al-detail",
    role: "region",
    tabindex: 0,
    "aria-label": "Selected row",
  });
  const close = button("Close the run", () => link.send("open", { number: 0, side: null }));
  const openers = make("div", { class: "al-row" }, ...sides.map((side) => openButton(link, side)), close);
  const run = make("div", { role: "region", "aria-label": "Run of the row" });

  link.watch("table", (page) => {
    rows.show(page);
    rows.select(link.get("row").number);
  });
  link.watch("row", ({ number, html }) => {
    detail.innerHTML = html;
    detail.scrollTop = 0;
    rows.select(number);
  });
  link.watch("opened", (side) => {
    if (side !== null && !run.firstChild) run.append(runPanel(link));
    if (side === null && document.activeElement === close) openers.firstChild.focus();
    run.hidden = close.hidden = side === null;
  });
  link.root.append(
    make(
      "div",
      { class: "al al-table" },
      make(
        "div",
        { class: "al-row al-top" },
        link.html("title", { class: "al-grow" }),
        link.notice(),
        stopButton(link),
      ),
      make("div", { class: "al-sides" }, ...sides.map((side) => patternSide(link, side))),
      make("div", { class: "al-columns" }, rows.element, make("div", { class: "al-side" }, detail, openers)),
      link.html("searching", { class: "al-outcome" }),
    ),
    run,
  );
});
