// One page of a long list, with a search and filters. `row_list.py` makes what it shows.
import { button, enable, make, reveal } from "./parts.js";

const TYPING_MS = 200;

/** It sends "find", "turn", "step" and "widen", each after `scope`. `pick` gets the number of a row. */
export function rowList(link, noun, pick, scope = "") {
  const send = (action, fields) => link.send(scope + action, fields);
  const search = make("input", { type: "search", placeholder: "Search", "aria-label": `Search the ${noun}` });
  const filter = make("select", { "aria-label": `Which ${noun}` });
  const list = make("div", { class: "al-rows", role: "listbox", tabindex: 0, "aria-label": noun });
  const range = make("small", { class: "al-dim al-grow" });
  const widen = button("Show all", () => send("widen"));
  const earlier = button("‹", () => send("turn", { by: -1 }), { "aria-label": "Earlier page" });
  const later = button("›", () => send("turn", { by: 1 }), { "aria-label": "Later page" });
  const prefix = `al-row-${crypto.getRandomValues(new Uint32Array(1))}`;
  let typing = null;

  function find() {
    clearTimeout(typing);
    typing = null;
    send("find", { filter: filter.value, search: search.value });
  }

  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(find, TYPING_MS);
  });
  filter.addEventListener("change", find);
  list.addEventListener("keydown", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    send("step", { by });
  });

  function option({ number, html }) {
    const row = make("div", { role: "option", id: `${prefix}-${number}` });
    row.innerHTML = html;
    row.addEventListener("click", () => pick(number));
    return row;
  }

  return {
    element: make(
      "div",
      { class: "al-list" },
      make("div", { class: "al-row" }, search, filter),
      list,
      make("div", { class: "al-row" }, range, widen, earlier, later),
    ),
    show(page) {
      // While the user is ahead of the kernel, the boxes are theirs.
      if (typing === null && !link.isPending(`${scope}find`)) {
        const options = page.filters.map((name) => make("option", {}, name));
        filter.replaceChildren(make("option", { value: "" }, "all"), ...options);
        filter.value = page.filter;
        search.value = page.search;
      }
      list.replaceChildren(...page.rows.map(option));
      list.scrollTop = 0;
      const last = page.first + page.rows.length;
      const [from, to, total] = [page.first + 1, last, page.total].map((each) => each.toLocaleString("en"));
      range.textContent = `${page.title && `${page.title}: `}${page.total ? `${from}–${to} of ${total}` : "none"}`;
      if (document.activeElement === widen && !page.title) list.focus();
      widen.hidden = !page.title;
      earlier.hidden = later.hidden = page.rows.length === page.total;
      enable(earlier, page.first > 0);
      enable(later, last < page.total);
    },
    select(number) {
      const id = `${prefix}-${number}`;
      list.setAttribute("aria-activedescendant", id);
      for (const row of list.children) {
        row.setAttribute("aria-selected", String(row.id === id));
        if (row.id === id) reveal(row, list);
      }
    },
  };
}
