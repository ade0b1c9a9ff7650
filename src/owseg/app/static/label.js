// The labelling screen's panels: the classes, the photo's objects, and the buttons.

import { byId, counted, element, fileName, fill, findAll } from "../viewer/dom.js";
import { showPhoto, stage } from "./canvas.js";
import {
  act,
  chooseByName,
  chooseClass,
  edit,
  editAll,
  editor,
  isPreparing,
  nextStep,
} from "./editor.js";
import { isSuggested, objectOf, openPhoto, refreshPhoto, select, suggestedIds } from "./editor.js";
import { namesSelection, send, state } from "./machine.js";
import { classOf, icon, project, say, STATES, swatch } from "./project.js";
import { fileUrl, inOrder, post } from "./server.js";
import { TOOLS } from "./tools.js";

const button = (command) => findAll(`#label [data-command=${command}]`)[0];
const isAside = (photo) => ["skipped", "removed"].includes(photo.state);
const focusPhoto = () => stage.node.focus({ preventScroll: true, focusVisible: false });

export const labelScreen = {
  async open(fields) {
    await openPhoto(Number(fields.get("photo")) || editor.photo?.id || project.current);
    if (fields.has("object")) select([Number(fields.get("object"))]);
    focusPhoto();
  },
  refresh: refreshPhoto,
};

function classRow(each, i) {
  const name = element("span", { class: "cut grow" }, each.name);
  const key = i < 9 ? [element("kbd", { "aria-hidden": true }, i + 1)] : [];
  const onclick = () => act(() => chooseClass(each.id));
  const attributes = { class: "plain row", title: each.name, "data-key": each.id, onclick };
  return element("li", {}, element("button", attributes, swatch(each), name, ...key));
}

function objectRow(object) {
  const { id } = object;
  const kind = classOf(object.class);
  const onclick = (event) =>
    act(() => {
      if (!objectOf(id)) return;
      send("pick", id, event.shiftKey || event.ctrlKey || event.metaKey);
      stage.revealShape(id);
    });
  const action = (op, picture, title) => {
    const attributes = { class: "plain", title, "aria-label": title, tabindex: -1 };
    const onclick = () => act(() => objectOf(id) && editAll(op, [id]));
    return element("button", { ...attributes, onclick }, icon(picture));
  };
  const name = element("span", { class: "cut grow" }, kind.name);
  const note = object.crowd ? "crowd" : (object.score?.toFixed(2) ?? "");
  const parts = [swatch(kind), name, element("span", { class: "faint" }, note)];
  const hovering = { onpointerenter: () => stage.hover(id), onpointerleave: () => stage.hover() };
  return element(
    "li",
    { class: isSuggested(object) ? "tentative" : "accepted", ...hovering },
    element("button", { class: "plain row", "data-key": id, onclick }, ...parts),
    ...(isSuggested(object) ? [action("accept", "yes", "Accept")] : []),
    action("delete", "no", isSuggested(object) ? "Reject" : "Delete"),
  );
}

function showAll() {
  const { photo } = editor;
  if (!photo) return;
  const suggested = suggestedIds().length;
  showPhoto();
  byId("photo-name").replaceChildren(fileName(photo.name));
  const place = isAside(photo) ? "" : `${photo.index + 1} of ${project.photos}`;
  const status = photo.state === "todo" ? "" : STATES[photo.state];
  byId("photo-place").textContent = [place, status].filter(Boolean).join(" · ");
  byId("photo-place").className = `faint ${photo.state}`;
  byId("waiting").firstChild.textContent =
    photo.problem ?? (photo.objects.length ? "Preparing the photo…" : "Finding objects…");
  byId("waiting").hidden = photo.ready && !photo.problem;
  fill(byId("object-list"), photo.objects.map(objectRow));
  byId("no-objects").hidden = photo.objects.length > 0 || !photo.ready;
  byId("suggested").textContent = `${suggested} suggested`;
  button("acceptAll").hidden = button("rejectAll").hidden = !suggested;
  button("suggest").disabled = !photo.ready;
  byId("words-field").hidden = photo.words === null || !project.classes.length;
  if (!byId("words").disabled) byId("words").checked = photo.words;
  button("keepLabels").hidden = !photo.changed;
  button("selectAll").hidden = !photo.objects.length;
  button("previous").disabled = !photo.previous;
  button("next").disabled = !photo.next;
  showFooter(photo, suggested);
  showSteps();
  showState();
}

const LESSONS = {
  finished: "This photo teaches the suggestions, and is exported.",
  skipped: "A skipped photo is not offered, taught or exported.",
  removed: "This photo is out of the project. Its file is untouched.",
};

function showFooter(photo, suggested) {
  const isToDo = photo.state === "todo";
  const count = photo.objects.length;
  const lesson = count
    ? `to find objects like ${count === 1 ? "this one" : `these ${count}`}, and nothing else in it`
    : "that it holds nothing to find";
  const canFinish = isToDo && photo.readable && !isPreparing();
  const teaches = canFinish ? `Finishing this photo teaches the model ${lesson}.` : "";
  byId("lesson").textContent = LESSONS[photo.state] ?? teaches;
  const canAccept = suggested && !isAside(photo);
  const plainWords = isToDo ? "Finish this photo" : "Next unfinished photo";
  byId("finish-words").textContent = canAccept ? `Accept ${suggested} and finish` : plainWords;
  button("finish").disabled = isToDo && !canFinish;
  button("finishWithout").hidden = !canAccept;
  button("reopen").hidden = isToDo;
  button("reopen").textContent = photo.state === "finished" ? "Mark as unfinished" : "Bring back";
  button("skip").hidden = isAside(photo);
  button("remove").hidden = photo.state === "removed";
}

function showState() {
  const objects = state.selected.map(objectOf);
  const [first] = objects;
  const press = (node, isPressed) => node.setAttribute("aria-pressed", isPressed);
  for (const row of findAll("#object-list .row"))
    press(row, state.selected.includes(Number(row.dataset.key)));
  for (const row of findAll("#class-list .row"))
    press(row, Number(row.dataset.key) === state.classId);
  for (const name of Object.keys(TOOLS)) press(button(name), name === state.tool);
  press(button("hide"), state.isHidden);
  press(button("several"), state.mode === "several");
  byId("size-field").hidden = TOOLS[state.tool].draws !== "stroke";
  byId("selection").hidden = !first;
  byId("name").placeholder = namesSelection() ? "Type a name for the selection" : "New class";
  byId("reject-word").textContent = objects.every(isSuggested) ? "Reject" : "Delete";
  button("accept").hidden = !objects.some(isSuggested);
  button("merge").hidden = objects.length < 2;
  button("subtract").hidden = objects.length < 2;
  showAlternatives(objects.length === 1 && first.alternatives.length > 1 ? first : null);
  byId("spoken").textContent =
    objects.length === 1
      ? `${classOf(first.class).name}, ${first.state}`
      : `${objects.length} selected`;
  byId("hint").textContent = hint();
}

/** Show the masks that the model offered for an object side by side, to be chosen by a click. */
function showAlternatives(object) {
  const choice = (v, i) => {
    const { id } = object;
    const src = fileUrl(`objects/${id}/cutout`, { alternative: i, v });
    const onclick = () =>
      act(() => objectOf(id) && edit({ op: "cycle", id, step: i - objectOf(id).alternative }));
    const state = { "aria-pressed": i === object.alternative, "data-key": i, onclick };
    const title = `Mask ${i + 1} of ${object.alternatives.length} (C)`;
    return element("button", { title, ...state }, element("img", { src, alt: "" }));
  };
  fill(byId("alternatives"), object?.alternatives.map(choice) ?? []);
}

function hint() {
  const { mode, tool, selected, classId } = state;
  const count = `${counted(selected.length, "mask")} selected.`;
  if (mode === "naming" && tool === "add")
    return `Each object that you click becomes “${classOf(classId).name}”. Select or Esc ends this.`;
  if (mode === "several") return `${count} Click more masks to add them.`;
  if (mode === "selected" && tool === "select") return `${count} Choose a class, or type a name.`;
  return TOOLS[tool].hint;
}

/** Scroll the list alone. In a narrow window, scrollIntoView would also move the photo away. */
function scrollToSelected() {
  const list = byId("object-list");
  const row = list.querySelector(`[data-key="${state.selected.at(-1)}"]`);
  if (!row) return;
  const [inner, outer] = [row, list].map((node) => node.getBoundingClientRect());
  list.scrollTop += Math.min(inner.top - outer.top, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

function showSteps() {
  for (const [way, word] of Object.entries({ undo: "Undo", redo: "Redo" })) {
    const action = editor.photo && nextStep(way);
    button(way).disabled = !action;
    button(way).title = action ? `${word}: ${action.title}` : "";
  }
}

addEventListener("photochange", showAll);
addEventListener("historychange", showSteps);
addEventListener("statechange", () => {
  showState();
  scrollToSelected();
});

// Counts change with every edit. Only a change to the classes themselves needs a redraw.
let shownClasses = "";
addEventListener("projectchange", () => {
  const classes = project.classes.map(({ id, name, color }) => [id, name, color]);
  if (shownClasses === (shownClasses = JSON.stringify([project.photos, classes]))) return;
  fill(byId("class-list"), project.classes.map(classRow));
  byId("names").replaceChildren(...classes.map(([, value]) => element("option", { value })));
  if (state.mode === "naming" && !classOf(state.classId).id) send("escape");
  showAll();
});

byId("name-form").onsubmit = async (event) => {
  event.preventDefault();
  const name = byId("name").value.trim();
  event.target.reset();
  // With nothing selected the field keeps the focus, for the next new class.
  if (state.mode !== "idle") focusPhoto();
  if (name) await act(() => chooseByName(name));
  if (state.mode === "naming" && !byId("name").value) focusPhoto();
};
byId("words").onchange = async ({ target }) => {
  target.disabled = true;
  if (target.checked) say("Getting ready to suggest names. You can go on labelling.");
  try {
    await post("photos/words", { on: target.checked });
    await act(() => editor.photo.state === "todo" && edit({ op: "suggest" }));
  } finally {
    target.disabled = false;
    await inOrder(refreshPhoto);
    showAll();
    focusPhoto();
  }
};
byId("name").addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  byId("name-form").reset();
  focusPhoto();
});
for (const [name, { title }] of Object.entries(TOOLS)) {
  const parts = [icon(name), element("span", {}, title)];
  byId("tools").append(element("button", { class: "plain", "data-command": name }, ...parts));
}
