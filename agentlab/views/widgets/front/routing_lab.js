// RoutingLab. Its buttons are above the card, so that no redraw moves them under the pointer.
import { button, make, onEnter, textBox, widget } from "./parts.js";
import { stopButton } from "./run_controls.js";

export default widget((link) => {
  const { routes, targets, hint } = link.get("form");
  const message = textBox("Type a message");
  const editors = routes.map((label) => textBox("What this route is for", { rows: 2, "aria-label": label }));
  const belongs = make("select", {}, ...targets.map((label) => make("option", {}, label)));
  const boxes = [message, ...editors];
  const edited = new Set(); // the boxes that have text which the kernel has not been sent

  function send(action, fields = {}) {
    const descriptions = editors.map((box) => (edited.has(box) ? box.value : null));
    link.send(action, { message: message.value, descriptions, ...fields });
    edited.clear();
    for (const number of boxes.keys()) link.setDraft(number);
  }

  // Python can change the boxes too, but never takes one from under the user's hands.
  function fill(box, text) {
    if (!(edited.has(box) || link.isPending("route", "teach"))) box.value = text;
  }

  link.watch("message", (text) => fill(message, text));
  link.watch("described", (texts) => {
    for (const [number, box] of editors.entries()) fill(box, texts[number]);
  });
  for (const [number, box] of boxes.entries()) {
    link.remember(number, box);
    if (number in link.drafts) edited.add(box);
    box.addEventListener("input", () => edited.add(box));
    onEnter(box, () => send("route"));
  }
  for (const box of editors) box.addEventListener("blur", () => edited.has(box) && send("route"));

  const route = button("Route", () => send("route"), { class: "al-primary" });
  const add = button("Add as an example", () => send("teach", { target: belongs.selectedIndex }));
  const teaching = make("div", { class: "al-row" }, make("label", {}, "This belongs to ", belongs), add);
  teaching.hidden = !targets.length;
  const described = routes.map((label, number) =>
    make("div", { class: "al-row" }, make("code", { class: "al-route" }, label), editors[number]),
  );
  link.root.append(
    make(
      "div",
      { class: "al" },
      make("div", { class: "al-row" }, message, route, stopButton(link)),
      teaching,
      link.html("outcome", { class: "al-outcome" }),
      link.notice(),
      make("div", {}, make("small", { class: "al-dim" }, hint)),
      ...described,
      link.html("notes"),
    ),
  );
});
