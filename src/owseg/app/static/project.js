// The project's classes and counts, and the pieces of the page that all screens share.

import { byId, element, fill } from "../viewer/dom.js";
import { address, get, save } from "./server.js";

export const UNNAMED = { id: null, name: "No name", color: "#6fdcf5" };

export const project = { revision: -1, classes: [] };

/** Take the server's description of the project, unless a later one has overtaken it. */
function takeProject(answer) {
  if (answer.revision <= project.revision) return;
  Object.assign(project, answer);
  dispatchEvent(new Event("projectchange"));
}

export const refreshProject = async () => takeProject(await get("project"));

export async function changeClasses(method, path, body) {
  const answer = await save(method, path, body);
  takeProject(answer);
  return answer;
}

export const classOf = (id) => project.classes.find((each) => each.id === id) ?? UNNAMED;
export const swatch = ({ color }) => element("span", { class: "swatch", colour: color });
export const icon = (name) => element("svg", {}, element("use", { href: `#i-${name}` }));
export const linkTo = (fields) =>
  `#${new URLSearchParams({ project: address().get("project"), ...fields })}`;

/** Offer classes in a <select>, and keep its choice if that is still offered. */
export function offerClasses(select, classes) {
  const chosen = select.selectedOptions[0]?.value;
  select.replaceChildren(
    ...classes.map(({ id, name }) => element("option", { value: id ?? "" }, name)),
  );
  select.selectedIndex = Math.max(
    0,
    classes.findIndex(({ id }) => String(id ?? "") === chosen),
  );
}

export const chosenClass = (select) => (select.value ? Number(select.value) : null);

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
