// What goes with a run that a widget follows: Stop, and the questions to a person.
import { button, enable, make, onEnter, settling, textBox } from "./parts.js";

export function stopButton(link) {
  const pause = settling(update);
  const stop = button("Stop", () => {
    link.send("stop", { run: link.get("running") });
    pause.begin(); // the next run may begin at once
  });
  function update() {
    enable(stop, Boolean(link.get("running")) && !pause.active);
  }
  link.watch("running", update);
  return stop;
}

/** The oldest open question. Between two questions the focus rests on `home`. */
export function questionForm(link, home = link.root) {
  const title = make("div");
  const text = make("div", { class: "al-asked", dir: "auto" });
  const choices = make("span", { class: "al-choices" });
  const box = textBox("Type an answer and press Enter");
  const submit = button("Answer", answerTyped, { class: "al-primary" });
  const controls = make("div", { class: "al-row" }, choices, box, submit);
  const elsewhere = make("div", {}, "A cell is waiting for this run. Answer at the prompt below that cell.");
  const form = make("div", { class: "al al-question", role: "group", "aria-label": "Question" });
  form.append(title, text, controls, elsewhere);
  const pause = settling(update);
  let shown = null;
  let answering = false; // whether the next question should take the focus

  function answer(fields) {
    if (!link.isPending("answer")) link.send("answer", { question: shown, ...fields });
  }

  function answerTyped() {
    if (box.value.trim()) answer({ text: box.value });
  }

  function update() {
    const waiting = link.isPending("answer");
    for (const choice of choices.children) enable(choice, !waiting && !pause.active);
    enable(submit, !waiting);
    box.readOnly = waiting;
  }

  function show(question) {
    const focused = form.contains(document.activeElement);
    const fresh = question && question.id !== shown;
    if (focused && (!question || question.atPrompt)) home.focus({ preventScroll: true });
    answering ||= focused;
    shown = question?.id;
    form.hidden = !question;
    if (!question) return;
    const more = question.more ? ` (${question.more} more after this)` : "";
    title.replaceChildren("A question for ", make("b", {}, question.asker), more);
    controls.hidden = question.atPrompt;
    elsewhere.hidden = !question.atPrompt;
    if (!fresh) return;
    text.textContent = question.text;
    box.value = link.drafts.answer?.question === shown ? link.drafts.answer.text : "";
    if (focused || (answering && document.activeElement === home && !home.value)) box.focus();
    choices.replaceChildren(
      ...question.choices.map((label, choice) => button(label, () => answer({ choice }))),
    );
    pause.begin(); // a click that was meant for the question before must not answer this one
  }

  onEnter(box, answerTyped);
  box.addEventListener("input", () => link.setDraft("answer", { question: shown, text: box.value }));
  link.onPending(update);
  link.watch("running", () => {
    answering = false;
  });
  link.watch("question", show);
  return form;
}
