// A routing graph with a button over each box. `graph_map.py` makes what it shows.
import { button, make, reveal } from "./parts.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function centreOf({ place: [x, y, width, height] }) {
  return [x + width / 2, y + height / 2];
}

/** The number of the nearest box in a direction. One that is off to the side counts as farther. */
function boxTowards(spots, from, [dx, dy]) {
  const [x, y] = centreOf(spots[from]);
  const distances = spots.map(centreOf).map(([otherX, otherY]) => {
    const ahead = (otherX - x) * dx + (otherY - y) * dy;
    return ahead > 4 ? ahead + 3 * Math.abs((otherX - x) * dy + (otherY - y) * dx) : Infinity;
  });
  const least = Math.min(...distances);
  return least === Infinity ? from : distances.indexOf(least);
}

/** `pick` gets the number of a box. The graph is one stop for Tab, and the arrow keys move within it. */
export function clickableGraph(pick) {
  const canvas = make("div", { class: "al-canvas" });
  const element = make("div", { class: "al-map", role: "group", "aria-label": "Graph" }, canvas);
  let buttons = [];

  function spotButton(spots, number) {
    const { label, place } = spots[number];
    const spot = button("", () => pick(number), { class: "al-spot", "aria-label": label, title: label });
    const [left, top, width, height] = place.map((pixels) => `${pixels}px`);
    Object.assign(spot.style, { left, top, width, height });
    spot.addEventListener("keydown", (event) => {
      if (!(event.key in DIRECTIONS)) return;
      event.preventDefault();
      const next = boxTowards(spots, number, DIRECTIONS[event.key]);
      buttons[next].focus();
      if (next !== number) pick(next);
    });
    return spot;
  }

  return {
    element,
    show({ svg, spots }) {
      const focused = canvas.contains(document.activeElement);
      // It never shrinks, so that the controls below it stay where they are.
      element.style.minHeight = `${element.offsetHeight}px`;
      canvas.innerHTML = svg;
      buttons = spots.map((_, number) => spotButton(spots, number));
      canvas.append(...buttons);
      if (focused) buttons[0]?.focus({ preventScroll: true });
    },
    select(selected) {
      buttons.forEach((spot, number) => {
        spot.setAttribute("aria-pressed", String(number === selected));
        spot.tabIndex = number === (selected ?? 0) ? 0 : -1;
      });
      if (buttons[selected]) reveal(buttons[selected], element);
    },
  };
}
