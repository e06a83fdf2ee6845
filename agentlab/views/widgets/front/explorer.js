// The explorer of one run.
import { widget } from "./parts.js";
import { runPanel } from "./run_panel.js";

export default widget((link) => link.root.append(runPanel(link)));
