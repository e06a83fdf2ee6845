// The explorer: the graph, the list of calls, the selected call, and the changes made to the run.
import { clickableGraph } from "./graph.js";
import { button, enable, make, settling, textBox, widget } from "./parts.js";
import { rowList } from "./rows.js";
import { questionForm, stopButton } from "./run_controls.js";

const CHANGES = ["edit", "fail", "draw", "undo", "redo"];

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
  const keyOf = ({ id, name }) => `call ${id} ${name}`;
  const discard = button("Discard", () => {
    link.setDraft(keyOf(link.get("selected")));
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
    discard.hidden = !link.drafts[keyOf(link.get("selected"))];
  }

  function keep() {
    const selected = link.get("selected");
    const draft = { name: selected.name, text: box.value, isJson: isJson.checked };
    const same = draft.text === selected.output.text && draft.isJson === selected.output.isJson;
    link.setDraft(keyOf(selected), same ? undefined : draft);
    noteDrafts();
  }

  function show() {
    const selected = link.get("selected");
    form.hidden = !selected?.output;
    if (form.hidden) return;
    const shown = link.drafts[keyOf(selected)] ?? selected.output;
    if (box.value !== shown.text) box.value = shown.text;
    isJson.checked = shown.isJson;
    box.placeholder = `What if ${selected.name} had said…`;
    noteDrafts();
  }

  link.watch("history", (history) => {
    const typed = history?.typed;
    if (typed && link.drafts[keyOf(typed)]?.text === typed.text) link.setDraft(keyOf(typed));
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
  if (link.get("history")) {
    bar.append(
      changeButton("Undo", "undo", { possible: () => link.get("history").undo }),
      changeButton("Redo", "redo", { possible: () => link.get("history").redo }),
      stopButton(link),
    );
  }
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

export default widget((link) => {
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
  link.root.append(
    make(
      "div",
      { class: "al" },
      toolbar(link, changeButton),
      body,
      link.notice,
      questionForm(link),
      link.html("outcome", { class: "al-turn al-outcome" }),
      pythonLines(link),
    ),
  );
});
