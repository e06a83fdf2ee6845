// One run in an explorer: the graph, the list of calls, the selected call, and the changes made to the run.
import { clickableGraph } from "./graph.js";
import { button, enable, make, onEnter, settling, textBox } from "./parts.js";
import { rowList } from "./rows.js";
import { questionForm, stopButton } from "./run_controls.js";

const CHANGES = ["edit", "fail", "draw", "settle", "drop", "blame", "prove", "undo", "redo"];

/** Makes the buttons that change the run. They rest while a change is under way, and just after a click. */
function changeButtons(link) {
  const buttons = new Map();
  const pause = settling(update);

  function update() {
    const free = !(pause.active || link.get("running") || link.isPending(...CHANGES));
    for (const [each, possible] of buttons) enable(each, free && possible());
  }

  link.onPending(update);
  link.watch("running", update);
  link.watch("history", update);
  link.watch("doubt", (doubt) => doubt && pause.begin()); // its buttons may appear under the pointer
  return (label, action, { fields = () => ({}), possible = () => true, attributes } = {}) => {
    const made = button(
      label,
      () => {
        link.send(action, { stamp: link.get("stamp"), ...fields() });
        pause.begin();
      },
      attributes,
    );
    buttons.set(made, possible);
    update();
    return made;
  };
}

/** The box for another output. Each call keeps what was typed for it, until it is used. */
function editor(link, changeButton) {
  const box = textBox("Another output", { rows: 3 });
  const isJson = make("input", { type: "checkbox" });
  const unused = make("small", { class: "al-dim" });
  const call = () => ({ call: link.get("selected").id });
  const discard = button("Discard", () => {
    link.setDraft(link.get("selected").draft);
    show();
    box.focus();
  });
  const use = changeButton("Use this output", "edit", {
    fields: () => ({ ...call(), text: box.value, is_json: isJson.checked }),
    attributes: { class: "al-primary" },
  });
  const actions = make(
    "div",
    { class: "al-row" },
    use,
    make("label", {}, isJson, " JSON"),
    changeButton("Fail it", "fail", { fields: call }),
    changeButton("Draw anew", "draw", { fields: call }),
    discard,
  );
  const form = make("div", { class: "al-editor" }, box, actions, unused);

  function noteDrafts() {
    const names = Object.values(link.drafts).flatMap((draft) => draft.name ?? []);
    unused.textContent = names.length ? `Typed and not yet used: ${names.join(", ")}` : "";
    discard.hidden = !link.drafts[link.get("selected").draft];
  }

  function keep() {
    const selected = link.get("selected");
    const name = selected.run ? `${selected.name} (${selected.run})` : selected.name;
    const draft = { name, text: box.value, isJson: isJson.checked };
    const same = draft.text === selected.output.text && draft.isJson === selected.output.isJson;
    link.setDraft(selected.draft, same ? undefined : draft);
    noteDrafts();
  }

  function show() {
    const selected = link.get("selected");
    form.hidden = !selected?.output;
    if (form.hidden) return;
    const shown = link.drafts[selected.draft] ?? selected.output;
    if (box.value !== shown.text) box.value = shown.text;
    isJson.checked = shown.isJson;
    box.placeholder = `What if ${selected.name} had said…`;
    noteDrafts();
  }

  link.watch("history", (history) => {
    const typed = history?.typed;
    if (typed && link.drafts[typed.draft]?.text === typed.text) link.setDraft(typed.draft);
    show();
  });
  link.watch("selected", show);
  box.addEventListener("input", keep);
  isJson.addEventListener("change", keep);
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    use.click();
  });
  return form;
}

/** A rerun cannot know whether to do an action again. Each way on that its error names is a button. */
function doubtForm(link, changeButton) {
  const title = make("b");
  const text = make("div", { class: "al-asked", dir: "auto" });
  const box = textBox("What the tool gave");
  const way = (label, way) => changeButton(label, "settle", { fields: () => ({ way, text: box.value }) });
  const ways = {
    keep: way("Keep its recorded result", "keep"),
    outputs: make("span", { class: "al-choices" }, box, way("Use as its result", "outputs")),
    fresh: way("Do it again", "fresh"),
  };
  const form = make(
    "div",
    { class: "al al-question", role: "group", "aria-label": "An action in doubt" },
    title,
    text,
    make("div", { class: "al-row" }, ...Object.values(ways), changeButton("Leave it", "drop")),
  );
  link.watch("doubt", (doubt) => {
    if (!doubt && form.contains(document.activeElement)) link.root.focus({ preventScroll: true });
    form.hidden = !doubt;
    if (!doubt) return;
    title.textContent = `What about ${doubt.tool}? ${doubt.held ? `Waiting: ${doubt.held}` : "The rerun stopped there"}.`;
    text.textContent = doubt.text;
    box.value = "";
    ways.fresh.textContent = doubt.times > 1 ? `Do all ${doubt.times} of its calls again` : "Do it again";
    for (const [name, control] of Object.entries(ways)) control.hidden = !doubt.ways.includes(name);
  });
  return form;
}

/** "Who broke it?", with a box for the right output, and then the verdict. */
function blameForm(link, changeButton) {
  const box = textBox("The output that would be right");
  const ask = changeButton("Who broke it?", "blame", {
    fields: () => ({ expected: box.hidden ? "" : box.value }),
  });
  const prove = changeButton("Show the proof", "prove");
  const verdict = make("div", { class: "al-grow al-verdict", role: "status" });
  const form = make("div", { class: "al-row" }, ask, box, verdict, prove);
  link.remember("expected", box);
  onEnter(box, () => ask.click());
  link.watch("blame", ({ possible, asks, text, proof }) => {
    if (!proof && document.activeElement === prove) link.root.focus({ preventScroll: true });
    form.hidden = !(possible || text);
    ask.hidden = !possible;
    box.hidden = !asks;
    verdict.textContent = text;
    prove.hidden = !proof;
  });
  return form;
}

function toolbar(link, changeButton) {
  const heading = make("div", { class: "al-grow" });
  const nextFailure = button("Next failure", () => link.send("next_failure"));
  link.watch("heading", ({ html, failures }) => {
    heading.innerHTML = html;
    enable(nextFailure, failures);
  });
  const bar = make(
    "div",
    { class: "al-row" },
    heading,
    button("Previous", () => link.send("step", { by: -1 })),
    button("Next", () => link.send("step", { by: 1 })),
    nextFailure,
  );
  const changing = make(
    "span",
    { class: "al-choices" },
    changeButton("Undo", "undo", { possible: () => link.get("history")?.undo }),
    changeButton("Redo", "redo", { possible: () => link.get("history")?.redo }),
    stopButton(link),
  );
  link.watch("history", (history) => {
    changing.hidden = !history;
  });
  bar.append(changing);
  return bar;
}

function pythonLines(link) {
  const code = make("pre", { class: "al-code", tabindex: 0, "aria-label": "The same in Python" });
  const lines = make("div", {}, make("small", { class: "al-dim" }, "The same in Python"), code);
  link.watch("history", (history) => {
    code.textContent = history?.code ?? "";
    lines.hidden = !history?.code;
  });
  return lines;
}

export function runPanel(link) {
  const changeButton = changeButtons(link);
  const graph = clickableGraph((number) => link.send("pick_box", { graph: link.get("graph").id, number }));
  const calls = rowList(link, "calls", (number) =>
    link.send("pick_row", { stamp: link.get("stamp"), number }),
  );
  const detail = make("div", {
    class: "al-detail",
    role: "region",
    tabindex: 0,
    "aria-label": "Selected call",
  });
  const partName = make("b");
  const whole = button("Whole run", () => link.send("close_part"));
  const part = make("div", { class: "al-row al-part" }, partName, whole);
  const side = make("div", { class: "al-side" }, detail, editor(link, changeButton));
  const body = make(
    "div",
    {},
    make("div", { class: "al-stage" }, graph.element, part),
    make("div", { class: "al-columns" }, calls.element, side),
  );

  function mark() {
    graph.select(link.get("selected")?.box);
    calls.select(link.get("selected")?.row);
  }

  link.watch("graph", (shown) => {
    graph.show(shown);
    partName.textContent = shown.part;
    if (document.activeElement === whole) link.root.focus({ preventScroll: true });
    part.hidden = !shown.part;
    mark();
  });
  link.watch("calls", (page) => {
    calls.show(page);
    mark();
  });
  link.watch("selected", (selected) => {
    body.hidden = !selected;
    detail.innerHTML = selected?.html ?? "";
    detail.scrollTop = 0;
    mark();
  });
  return make(
    "div",
    { class: "al" },
    toolbar(link, changeButton),
    blameForm(link, changeButton),
    body,
    link.notice(),
    doubtForm(link, changeButton),
    questionForm(link),
    link.html("outcome", { class: "al-turn al-outcome" }),
    pythonLines(link),
  );
}
