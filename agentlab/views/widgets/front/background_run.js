// A background run: Stop and its questions, above the progress so that they stay under the pointer.
import { make, widget } from "./parts.js";
import { questionForm, stopButton } from "./run_controls.js";

export default widget((link) => {
  const controls = make("div", { class: "al-row" }, stopButton(link));
  link.watch("running", (running) => {
    if (!running && controls.contains(document.activeElement)) link.root.focus({ preventScroll: true });
    controls.hidden = !running;
  });
  link.root.append(controls, questionForm(link), link.notice(), link.html("body"));
});
