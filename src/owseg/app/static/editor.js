// The open photo, and the edits that change it.

import { change, nextAction, perform, travel } from "./actions.js";
import { namesSelection, send, state } from "./machine.js";
import { classOf, linkTo, project, refreshProject, say, takeProject } from "./project.js";
import { address, get, inOrder, isAway, pause, post, save } from "./server.js";

const POLL_MS = 400;

export const editor = { photo: null };

export const allIds = () => editor.photo.objects.map(({ id }) => id);
export const objectOf = (id) => editor.photo.objects.find((each) => each.id === id);
export const isSuggested = (object) => object.state === "suggested";
export const suggestedIds = () => editor.photo.objects.filter(isSuggested).map(({ id }) => id);
export const isPreparing = () => !editor.photo.ready && !editor.photo.problem;
export const select = (ids) => send("select", ids.filter(objectOf));

let isPollDue = false;

async function takePhoto(photo) {
  // A model's suggestions, or a typed name, may bring a new class.
  if (photo.objects.some((each) => classOf(each.class).id !== each.class)) await refreshProject();
  const before = editor.photo;
  if (JSON.stringify(photo) !== JSON.stringify(before)) {
    editor.photo = photo;
    send(photo.id === before?.id ? "masks" : "openPhoto", allIds());
    dispatchEvent(new Event("photochange"));
  }
  if (!isPreparing() || isPollDue) return;
  isPollDue = true;
  pause(POLL_MS).then(() => {
    isPollDue = false;
    return inOrder(() => load(editor.photo.id));
  });
}

async function load(id) {
  await takePhoto(await post(`photos/${id}/open`));
  const link = linkTo({ screen: "label", photo: id });
  if (address().get("screen") === "label") history.replaceState(null, "", link);
}

/** Open a photo. If it cannot be opened and none is open, the project's current one is. */
export function openPhoto(id) {
  inOrder(() => load(id));
  return inOrder(() => editor.photo ?? load(project.current));
}

export const turnPhoto = (way) => inOrder(() => editor.photo[way] && load(editor.photo[way]));

/** Fetch the photo and the classes, and show both at once. */
export async function refreshPhoto() {
  if (!editor.photo) return refreshProject();
  const [photo, summary] = await Promise.all([get(`photos/${editor.photo.id}`), get("project")]);
  takeProject(summary);
  return takePhoto(photo);
}

let refusals = 0;

/**
 * Queue an action on the open photo. It lapses if an earlier one is refused and, unless it is meant
 * for any photo, if the photo turns.
 */
export async function act(work, { isForAnyPhoto = false } = {}) {
  if (isAway()) return say("Nothing can be changed until the server is back.");
  const photoId = editor.photo?.id;
  let refusalsSeen = refusals;
  return perform(async () => {
    if (!photoId || refusalsSeen !== refusals) return;
    if (photoId !== editor.photo.id && !isForAnyPhoto) return;
    try {
      await work();
    } catch (error) {
      refusalsSeen = ++refusals;
      if (error.photo) await takePhoto(error.photo);
      throw error;
    }
  });
}

// The functions below are called within `act`.

/** Save an edit and show its result. The key lets the server recognise one that is sent again. */
export async function edit(fields) {
  const { id, revision } = editor.photo;
  const body = { revision, key: crypto.randomUUID(), ...fields };
  const { selected, note, ...photo } = await change("POST", `photos/${id}/edits`, body, id);
  await takePhoto(photo);
  send("edited", objectOf(selected) ? [selected] : state.selected);
  if (note) say(note);
  refreshProject();
}

export const editAll = (op, ids, fields) => ids.length && edit({ op, ids, ...fields });

/** Accept or delete the selection. After a single suggestion, the next one is selected. */
export async function judge(op) {
  const waiting = suggestedIds();
  const place = state.selected.length === 1 ? waiting.indexOf(state.selected[0]) : -1;
  await editAll(op, state.selected);
  if (place >= 0) select(waiting.length > 1 ? [waiting[(place + 1) % waiting.length]] : []);
}

/** Select the mask after or before the last selected one, alone or with those. */
export function stepSelection(step, isAdding) {
  const ids = allIds();
  const place = ids.indexOf(state.selected.at(-1));
  const id = ids.at(place < 0 ? Math.min(step, 0) : (place + step) % ids.length);
  select(isAdding ? [...state.selected.filter((each) => each !== id), id] : [id]);
}

export function chooseClass(id) {
  if (namesSelection()) return editAll("name", state.selected, { class: id });
  return send("startNaming", id);
}

/** Choose a class by its name. A new one is made, but starts no naming, since more may follow. */
export async function chooseByName(name) {
  if (namesSelection()) return editAll("name", state.selected, { name });
  const { chosen, ...summary } = await change("POST", "classes", { name });
  const isKnown = classOf(chosen).id === chosen;
  takeProject(summary);
  return (isKnown || state.mode === "naming") && send("startNaming", chosen);
}

/** Finish the photo or set it aside, and open the next one that is to do. */
export async function leave(fields) {
  if (fields) await edit(fields);
  if (editor.photo.next_todo) {
    await load(editor.photo.next_todo);
    scrollTo(0, 0); // In a narrow window, the buttons that lead here are far below the photo.
  } else if (fields?.op !== "set")
    say("No photo is left. Check the names under Objects, and export.");
}

export function finish(accept) {
  const { state } = editor.photo;
  if (state !== "todo" && !(state === "finished" && suggestedIds().length)) return leave();
  if (isPreparing()) return say("Wait for this photo's suggestions, and then finish it.");
  return leave({ op: "finish", accept });
}

/** What Undo or Redo would take: this tab's last action or, if there is none, the photo's own. */
export function nextStep(way) {
  const { id, [way]: own } = editor.photo;
  return nextAction(way) ?? (own && { ...own, screen: "label", photo: id });
}

/** Undo or redo, and show the photo in which that happened. A held key stays in the open one. */
export async function stepHistory(way, isHeld) {
  const action = nextStep(way);
  if (!action) return say(`There is nothing to ${way}.`);
  if (isHeld && action.photo !== editor.photo.id) return undefined;
  await travel(way, action);
  if (action.photo && action.photo !== editor.photo.id) await load(action.photo);
  return refreshPhoto();
}

/** Take a file that has changed for the photo that was labelled. */
export const keepLabels = async () =>
  takePhoto(await save("POST", `photos/${editor.photo.id}/keep-labels`));
