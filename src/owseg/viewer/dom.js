// Building pages. Users' text only ever goes into text nodes and attribute values, never into HTML.

const SVG_TAGS = ["svg", "g", "image", "path", "circle", "use"];
const SIGNS = { Comma: ",", Period: ".", BracketLeft: "[", BracketRight: "]" };

// The type checker cannot know which kind of element a lookup finds.
/** @returns {any} */
export const byId = (id) => document.getElementById(id);
/** @returns {any[]} */
export const findAll = (selector) => [...document.querySelectorAll(selector)];
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Make an element. A function is set as a handler, `colour` as --colour, and the rest as attributes.
 * @returns {any}
 */
export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (name === "colour") node.style.setProperty("--colour", value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Show a file's name. One that is too long loses its start, since names differ at their ends. */
export const fileName = (name) =>
  element("span", { class: "name cut grow", title: name }, element("bdi", { dir: "ltr" }, name));

/** Replace a node's children. The focus passes to the new element with the same `data-key`. */
export function fill(parent, children) {
  const key =
    parent.contains(document.activeElement) && document.activeElement.getAttribute("data-key");
  parent.replaceChildren(...children);
  if (key) parent.querySelector(`[data-key="${key}"]`)?.focus({ preventScroll: true });
}

/** Name a key press as in "Ctrl+Shift+z", or return null if it belongs to a field or the browser. */
export function keyName(event) {
  if (event.altKey && /^(Arrow|Home)/.test(event.key)) return null;
  if (event.target.matches("input:not([type=range]), select")) return null;
  if (event.target.matches("input") && /^(Arrow|Page|Home|End)/.test(event.key)) return null;
  // In a layout such as Russian, a letter counts as the key at its place on a US keyboard.
  const isForeign = /^\p{L}$/u.test(event.key) && !/^[a-z]$/i.test(event.key);
  const key = isForeign ? (SIGNS[event.code] ?? event.code.replace(/^(Key|Digit)/, "")) : event.key;
  // Keyboards differ in which signs need Shift or AltGr, so those count only for other keys.
  const isSign = /^[^a-z ]$/i.test(key);
  const ctrl = (event.ctrlKey && !event.altKey) || event.metaKey ? "Ctrl+" : "";
  const alt = event.altKey && !isSign ? "Alt+" : "";
  const shift = event.shiftKey && !isSign ? "Shift+" : "";
  return ctrl + alt + shift + (key.length === 1 ? key.toLowerCase() : key);
}

export const ARROWS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** Let the arrow keys move the focus between the cells of a CSS grid. */
export function arrowKeysIn(grid) {
  grid.addEventListener("keydown", (event) => {
    if (!ARROWS[keyName(event)]) return;
    const [across, down] = ARROWS[event.key];
    const cells = [...grid.children];
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const cell =
      cells[cells.findIndex((each) => each.contains(event.target)) + across + down * columns];
    (cell?.querySelector("[data-key]") ?? cell)?.focus();
    event.preventDefault();
  });
}

/** Fill in the Previous and Next buttons of a list that is shown a page at a time. */
export function showPager(node, page, pages, turnTo) {
  const button = (text, target) => {
    const onclick = () => {
      turnTo(target);
      scrollTo(0, 0);
    };
    const made = element("button", { "data-key": text, onclick }, text);
    made.disabled = target < 0 || target >= pages;
    return made;
  };
  node.hidden = pages < 2;
  fill(node, [
    button("Previous", page - 1),
    element("span", {}, `${page + 1} of ${pages}`),
    button("Next", page + 1),
  ]);
}
