// The open photo, the selection, and the edits that change them.

import { changeClasses, classOf, linkTo, project, refreshProject, say } from "./project.js";
import { get, isAway, pause, Refusal, request, save, saving } from "./server.js";

const POLL_MS = 400;

export const editor = { photo: null, selected: [] };

export const objectOf = (id) => editor.photo.objects.find((each) => each.id === id);
export const isSuggested = (object) => object.state === "suggested";
export const suggestedIds = () => editor.photo.objects.filter(isSuggested).map(({ id }) => id);
export const isPreparing = () => !editor.photo.ready && !editor.photo.problem;

export function select(ids) {
  editor.selected = ids.filter(objectOf);
  dispatchEvent(new Event("selectedchange"));
}

function takePhoto(photo) {
  if (JSON.stringify(photo) === JSON.stringify(editor.photo)) return;
  editor.photo = photo;
  editor.selected = editor.selected.filter(objectOf);
  dispatchEvent(new Event("photochange"));
  // A model's suggestions may bring classes of its own.
  if (photo.objects.some((each) => classOf(each.class).id !== each.class)) refreshProject();
}

let queue = Promise.resolve();
let refusals = 0;

/** Run an action after those before it, so that a key pressed right after a click acts on that click's result. */
function enqueue(action) {
  queue = queue.then(action).catch((error) => {
    if (!(error instanceof Refusal)) return reportError(error);
    refusals += 1;
    if (error.photo) takePhoto(error.photo);
    say(error.message);
  });
  return queue;
}

/** Queue what the user asked for. It lapses if the photo or an earlier edit is not what they took it to be. */
export async function act(action) {
  if (isAway()) return say("Nothing can be changed until the server is back.");
  const [photoId, refusalsBefore] = [editor.photo?.id, refusals];
  const isValid = () =>
    photoId !== undefined && photoId === editor.photo.id && refusalsBefore === refusals;
  return saving(() => enqueue(() => isValid() && action()));
}

async function load(id) {
  takePhoto(await request("POST", `photos/${id}/open`));
  if (location.hash.includes("screen=label"))
    history.replaceState(null, "", linkTo({ screen: "label", photo: id }));
  if (isPreparing()) pollSoon();
}

let isPollDue = false;

async function pollSoon() {
  if (isPollDue) return;
  isPollDue = true;
  await pause(POLL_MS);
  isPollDue = false;
  enqueue(() => load(editor.photo.id));
}

/** Open a photo. If it cannot be opened and none is open, the project's current one is. */
export function openPhoto(id) {
  enqueue(() => load(id));
  return enqueue(() => editor.photo ?? load(project.current));
}

export const turnPhoto = (way) =>
  enqueue(() => editor.photo[way] !== null && load(editor.photo[way]));
export const refreshPhoto = () =>
  enqueue(async () => editor.photo && takePhoto(await get(`photos/${editor.photo.id}`)));

// The functions below are called within `act`.

/** Save an edit and show its result. The key lets the server recognise an edit that is sent again. */
export async function edit(fields) {
  const { id, revision } = editor.photo;
  const { selected, ...photo } = await save("POST", `photos/${id}/edits`, {
    revision,
    key: crypto.randomUUID(),
    ...fields,
  });
  takePhoto(photo);
  if (selected !== null && ["add", "brush", "refine", "merge"].includes(fields.op))
    select([selected]);
  refreshProject();
}

export const editAll = (op, ids, fields) => ids.length && edit({ op, ids, ...fields });

/** Accept or delete the selection. After a single suggestion the next one is selected, to be judged in turn. */
export async function judge(op) {
  const waiting = suggestedIds(),
    place = editor.selected.length === 1 ? waiting.indexOf(editor.selected[0]) : -1;
  await editAll(op, editor.selected);
  if (place >= 0)
    select([waiting[(place + 1) % waiting.length]].filter((id) => id !== waiting[place]));
}

export function stepSelection(step) {
  const ids = editor.photo.objects.map(({ id }) => id),
    place = ids.indexOf(editor.selected.at(-1));
  select([ids.at(place < 0 ? Math.min(step, 0) : (place + step) % ids.length)]);
}

export function pick(id, isAdding) {
  if (!isAdding) select([id]);
  else if (editor.selected.includes(id)) select(editor.selected.filter((each) => each !== id));
  else select([...editor.selected, id]);
}

/** Give the selection a typed name, which becomes a class if it is new. */
export async function nameByTyping(name) {
  const known = project.classes.find((each) => each.name === name);
  const id = known?.id ?? (await changeClasses("POST", "classes", { name })).created;
  await editAll("name", editor.selected, { class: id });
}

export async function finish(accept) {
  if (isPreparing() && !editor.photo.finished)
    return say("Wait for this photo's suggestions, and then finish it.");
  if (!editor.photo.finished || suggestedIds().length) await edit({ op: "finish", accept });
  const { id, next_todo: next } = editor.photo;
  if (next !== null && next !== id) await load(next);
  else say("Every photo is finished. Check the names under Objects, and then export.");
}
