// What all widgets share: making elements, talking to the kernel, and keeping what was typed.

// Longer than a slow double click, so that its second half finds nothing to press.
const SETTLE_MS = 800;
const PATIENCE_MS = 700;
const POLL_MS = 400;

/** An element. Children that are strings stay text. */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Unlike `disabled`, this leaves the focus where it is. */
export function enable(element, enabled) {
  element.setAttribute("aria-disabled", String(!enabled));
}

export function button(label, action, attributes = {}) {
  const element = make("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", () => {
    if (element.getAttribute("aria-disabled") !== "true") action();
  });
  element.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  return element;
}

/** Enter sends and Shift+Enter breaks the line. The Enter that picks an input method's word does neither. */
export function onEnter(box, action) {
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    action();
  });
}

export function textBox(label, attributes = {}) {
  return make("textarea", { rows: 1, dir: "auto", placeholder: label, "aria-label": label, ...attributes });
}

/** Scrolls the pane just enough to show an element. `scrollIntoView` would move the notebook too. */
export function reveal(element, pane) {
  const { offsetTop: top, offsetLeft: left, offsetHeight: height, offsetWidth: width } = element;
  pane.scrollTop = Math.min(top, Math.max(pane.scrollTop, top + height - pane.clientHeight));
  pane.scrollLeft = Math.min(left, Math.max(pane.scrollLeft, left + width - pane.clientWidth));
}

/** A short wait after which `changed` is called. Buttons that cost something are off while it is `active`. */
export function settling(changed) {
  let timer = null;
  return {
    get active() {
      return timer !== null;
    },
    begin() {
      clearTimeout(timer);
      timer = setTimeout(() => {
        timer = null;
        changed();
      }, SETTLE_MS);
      changed();
    },
  };
}

/** One view's line to the kernel. Its `root` holds the view. */
export class Link {
  #model;
  #onPending = [];
  #patience;
  #poll;
  #drafts;
  #notices = [];
  #refused = false;

  constructor(model, el) {
    this.#model = model;
    this.pending = []; // the actions that the kernel has yet to handle
    // Without the last attribute, JupyterLab would take the keys for its own commands.
    this.root = make("div", {
      class: "al-widget tex2jax_ignore mathjax_ignore",
      tabindex: -1,
      "data-lm-suppress-shortcuts": true,
    });
    el.append(this.root);
    model.on("change:handled", () => this.#handled(model.get("handled")));
    if (model.get("polls")) {
      this.#poll = setInterval(
        () => this.get("running") && !this.pending.length && this.send("look"),
        POLL_MS,
      );
    }
    this.#drafts = JSON.parse(sessionStorage.getItem(model.get("uid")) ?? "{}");
  }

  get(name) {
    return this.#model.get(name);
  }

  /** Calls `show` with a trait's value, now and whenever it changes. */
  watch(name, show) {
    this.#model.on(`change:${name}`, () => {
      this.#handled(this.get("handled") ?? {}); // first, if it came in the same update
      show(this.get(name));
    });
    show(this.get(name));
  }

  /** An element that shows a trait's HTML, in which the kernel has escaped all text. */
  html(name, attributes = {}) {
    const element = make("div", attributes);
    this.watch(name, (html) => {
      element.innerHTML = html;
    });
    return element;
  }

  /** An element that tells of delays and refusals. */
  notice() {
    this.#notices.push(make("div", { class: "al-notice", role: "status" }));
    return this.#notices.at(-1);
  }

  onPending(listener) {
    this.#onPending.push(listener);
  }

  isPending(...actions) {
    return this.pending.some((message) => actions.includes(message.action));
  }

  send(action, fields = {}) {
    const message = { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), action, fields };
    if (!this.pending.length) {
      if (action !== "look") this.#tell("");
      this.#patience = setTimeout(
        () =>
          this.#tell("Waiting for the kernel, which may be busy. If it was restarted, run this cell again."),
        PATIENCE_MS,
      );
    }
    this.pending.push(message);
    this.#model.send(message);
    for (const listener of this.#onPending) listener();
  }

  #handled({ id, error }) {
    const at = this.pending.findIndex((message) => message.id === id);
    if (at < 0) return; // dealt with already, or sent by another view of this widget
    this.pending.splice(0, at + 1);
    if (error) this.#tell(error, true);
    if (!this.pending.length) {
      clearTimeout(this.#patience);
      if (!this.#refused) this.#tell("");
    }
    for (const listener of this.#onPending) listener();
  }

  #tell(text, refused = false) {
    this.#refused = refused;
    for (const notice of this.#notices) {
      notice.textContent = text;
      notice.classList.toggle("al-refused", refused);
    }
  }

  /** What was typed and not yet used, by key. It outlasts a reload of the page, but not its tab. */
  get drafts() {
    return this.#drafts;
  }

  /** Without a value, the draft is dropped. */
  setDraft(key, value) {
    if (value === undefined) delete this.#drafts[key];
    else this.#drafts[key] = value;
    sessionStorage.setItem(this.get("uid"), JSON.stringify(this.#drafts));
  }

  /** Keeps a box's text as a draft. */
  remember(key, box) {
    box.value = this.drafts[key] ?? box.value;
    box.addEventListener("input", () => this.setDraft(key, box.value));
  }

  close() {
    clearInterval(this.#poll);
    clearTimeout(this.#patience);
  }
}

/** The module's default export, for a function that fills `link.root`. */
export function widget(build) {
  return {
    render({ model, el }) {
      const link = new Link(model, el);
      build(link);
      return () => link.close();
    },
  };
}
