// The chat. A message leaves the box at once, and is listed until its turn comes.
import { button, enable, make, onEnter, settling, textBox, widget } from "./parts.js";
import { questionForm, stopButton } from "./run_controls.js";

function waitingMessages(link) {
  const list = make("div", { class: "al-turn" });
  const pause = settling(update);

  function withdrawButton(number) {
    return button("Withdraw", () => {
      link.send("withdraw", { number });
      pause.begin(); // the next message moves up under the pointer
    });
  }

  function message(text, ...controls) {
    const words = make("span", { class: "al-grow", dir: "auto" }, text);
    return make(
      "div",
      { class: "al-row al-waiting" },
      make("i", { class: "al-tag" }, "waiting"),
      words,
      ...controls,
    );
  }

  function update() {
    for (const each of list.querySelectorAll("button")) enable(each, !pause.active);
  }

  function show() {
    if (list.contains(document.activeElement)) link.root.focus({ preventScroll: true });
    list.replaceChildren(
      ...link.get("waiting").map(({ number, text }) => message(text, withdrawButton(number))),
      ...link.pending.filter(({ action }) => action === "send").map(({ fields }) => message(fields.text)),
    );
    update();
  }

  link.onPending(show);
  link.watch("waiting", show);
  return list;
}

export default widget((link) => {
  const box = textBox("Type a message and press Enter");
  link.remember("message", box);

  function send() {
    box.focus();
    if (!box.value.trim()) return;
    link.send("send", { text: box.value });
    box.value = "";
    link.setDraft("message");
  }

  onEnter(box, send);
  const turns = ["ended", "under_way"].map((name) => link.html(name, { class: "al-turn" }));
  const log = make("div", { class: "al-turn" }, ...turns, waitingMessages(link));
  link.root.append(
    make(
      "div",
      { class: "al" },
      link.html("heading"),
      make("div", { class: "al-log", role: "log", tabindex: 0, "aria-label": "Conversation" }, log),
      make("div", { class: "al-row" }, box, button("Send", send, { class: "al-primary" }), stopButton(link)),
      questionForm(link, box),
      link.notice(),
    ),
  );
});
