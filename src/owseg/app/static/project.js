// The project's classes and counts, and the pieces of the page that all screens share.

import { byId, element, fill } from "../viewer/dom.js";
import { address, get, PROJECT } from "./server.js";

const UNNAMED = { id: null, name: "No name", color: "#6fdcf5" };

export const STATES = {
  new: "To do",
  started: "Started",
  finished: "✓ Finished",
  skipped: "Skipped",
  removed: "Removed",
};

export const project = { revision: -1, classes: [] };

/** Take the server's description of the project, unless a later one has overtaken it. */
export function takeProject(answer) {
  if (answer.revision <= project.revision) return;
  Object.assign(project, answer);
  dispatchEvent(new Event("projectchange"));
}

export const refreshProject = async () => takeProject(await get("project"));

export const classOf = (id) => project.classes.find((each) => each.id === id) ?? UNNAMED;
export const swatch = ({ color }) => element("span", { class: "swatch", colour: color });
export const icon = (name) => element("svg", {}, element("use", { href: `#i-${name}` }));
export const linkTo = (fields) => `#${new URLSearchParams({ project: PROJECT, ...fields })}`;

/** Show this screen with another filter or page. The address holds both, so Back returns to them. */
export function goTo(changes, replaces = false) {
  const link = linkTo({ ...Object.fromEntries(address()), page: 0, ...changes });
  if (replaces) location.replace(link);
  else location.hash = link;
}

/** The classes with their counts, and the objects without a name if there are any. */
export const tallies = () => [
  ...project.classes,
  ...(project.unnamed ? [{ ...UNNAMED, count: project.unnamed }] : []),
];

/** List the classes as a bar chart of buttons. */
export function showTallies(list, chosen, choose) {
  const most = Math.max(1, ...tallies().map(({ count }) => count));
  const row = (each) => {
    const bar = element("i", { colour: each.color });
    bar.style.setProperty("--share", each.count / most);
    const name = element("span", { class: "cut grow", title: each.name }, each.name);
    const count = element("span", { class: "faint" }, each.count);
    const state = {
      "aria-pressed": each.id === chosen,
      "data-key": each.id,
      onclick: () => choose(each.id),
    };
    return element(
      "li",
      {},
      element("button", { class: "plain row tally", ...state }, swatch(each), name, count, bar),
    );
  };
  fill(
    list,
    tallies().length
      ? tallies().map(row)
      : [element("li", { class: "faint caption" }, "None yet.")],
  );
}

let toastTimer;

/** Tell the user something: in the dialog if one is open, or else for a few seconds over the page. */
export function say(message) {
  const inDialog = document.querySelector("dialog[open] .problem");
  (inDialog ?? byId("toast")).textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 4000 + 50 * message.length);
}
