// How the user's actions run: in order, with the server's questions put to the user, and undone.

import { byId, element } from "../viewer/dom.js";
import { project, say } from "./project.js";
import { address, PROJECT, Refusal, save, saving } from "./server.js";

const MOST_UNDONE = 2000;

/** Questions come one at a time. */
let asking = Promise.resolve("");

/**
 * Queue something that the user asked for. If the server has a question about it, the user answers
 * that, and the work runs again.
 */
export async function perform(work, answers = []) {
  try {
    await saving(work, answers);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (!error.question) return say(error.message);
    const answer = await (asking = asking.then(() => ask(error.message, error.question)));
    if (answer) await perform(work, [...answers, answer]);
  }
}

/** Return the answer that the user chooses, or "" if they go back. */
function ask(text, { answers, ids, revision }) {
  const dialog = byId("question-dialog");
  const button = ([value, words]) => element("button", { value }, words);
  byId("question").textContent = text;
  byId("answers").replaceChildren(...[...Object.entries(answers), ["", "Go back"]].map(button));
  dialog.returnValue = "";
  dialog.showModal();
  byId("answers").lastChild.focus();
  dispatchEvent(new CustomEvent("question", { detail: ids }));
  // After a change in another tab, what the question says may no longer be so.
  const withdraw = () => project.revision > revision && dialog.close();
  addEventListener("projectchange", withdraw);
  return new Promise((resolve) => {
    dialog.onclose = () => {
      removeEventListener("projectchange", withdraw);
      dispatchEvent(new CustomEvent("question", { detail: null }));
      byId("answers").replaceChildren();
      resolve(dialog.returnValue);
    };
  });
}

/** This tab's actions that can be undone and redone, the latest last. They outlast a reload. */
const STORE = `owseg-actions-${PROJECT}`;
const stacks = JSON.parse(sessionStorage.getItem(STORE)) ?? { undo: [], redo: [] };

function store(changes) {
  sessionStorage.setItem(STORE, JSON.stringify(Object.assign(stacks, changes)));
  dispatchEvent(new Event("historychange"));
}

/** Send a change, and note it for Undo with the screen and the `photo` on which it was made. */
export async function change(method, path, body, photo) {
  const screen = address().get("screen");
  const { action, ...answer } = await save(method, path, body);
  if (action)
    store({ undo: [...stacks.undo.slice(-MOST_UNDONE), { ...action, screen, photo }], redo: [] });
  return answer;
}

/** Return the action that Undo or Redo would take: the last of all, or the last on one screen. */
export const nextAction = (way, screen) =>
  stacks[way].findLast((action) => !screen || action.screen === screen);

/** Undo or redo an action, and say so. One that later work has overtaken is refused, and dropped. */
export async function travel(way, action) {
  const back = way === "undo" ? "redo" : "undo";
  const rest = stacks[way].filter(({ id }) => id !== action.id);
  await save("POST", `actions/${action.id}/${way}`).catch((error) => {
    if (!error.isFailure) store({ [way]: rest });
    throw error;
  });
  store({ [way]: rest, [back]: [...stacks[back], action] });
  say(`${way === "undo" ? "Undone" : "Redone"}: ${action.title}.`);
}
