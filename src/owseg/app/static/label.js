// The labelling screen's panels: the classes, the photo's objects, and the buttons for the selection.

import { byId, counted, element, fill, findAll } from "../viewer/dom.js";
import {
  act,
  editAll,
  editor,
  isPreparing,
  isSuggested,
  nameByTyping,
  objectOf,
} from "./editor.js";
import { openPhoto, pick, refreshPhoto, select, suggestedIds } from "./editor.js";
import { classOf, icon, offerClasses, project, swatch } from "./project.js";
import { showPhoto, showSelected, stage, TOOLS, useTool } from "./tools.js";

const button = (command) => findAll(`[data-command=${command}]`)[0];

export const labelScreen = {
  async open(fields) {
    await openPhoto(Number(fields.get("photo")) || editor.photo?.id || project.current);
    if (fields.has("object")) select([Number(fields.get("object"))]);
    stage.node.focus({ preventScroll: true, focusVisible: false });
  },
  refresh: refreshPhoto,
};

/** Name the selection. With nothing selected, get ready to add objects of this class. */
export function useClass(id) {
  act(() => {
    if (editor.selected.length) return editAll("name", editor.selected, { class: id });
    byId("new-class").value = id ?? "";
    return useTool("add");
  });
}

function showClasses() {
  const row = (each, i) => {
    const name = element("span", { class: "cut grow" }, each.name);
    const key = i < 9 ? [element("kbd", { "aria-hidden": true }, i + 1)] : [];
    const attributes = {
      class: "plain row",
      title: each.name,
      "data-key": each.id,
      onclick: () => useClass(each.id),
    };
    return element("li", {}, element("button", attributes, swatch(each), name, ...key));
  };
  fill(byId("class-list"), project.classes.map(row));
  byId("names").replaceChildren(
    ...project.classes.map(({ name }) => element("option", { value: name })),
  );
  offerClasses(byId("new-class"), [{ id: null, name: "Automatic" }, ...project.classes]);
}

function objectRow(object) {
  const { id } = object,
    kind = classOf(object.class);
  const onclick = (event) =>
    act(() => {
      pick(id, event.shiftKey || event.ctrlKey || event.metaKey);
      if (objectOf(id)) stage.revealShape(id);
    });
  const action = (op, picture, title) => {
    const attributes = { class: "plain", title, "aria-label": title, tabindex: -1 };
    return element(
      "button",
      { ...attributes, onclick: () => act(() => editAll(op, [id])) },
      icon(picture),
    );
  };
  const name = element("span", { class: "cut grow" }, kind.name);
  const note = element(
    "span",
    { class: "faint" },
    object.crowd ? "crowd" : (object.score?.toFixed(2) ?? ""),
  );
  const hovering = { onpointerenter: () => stage.hover(id), onpointerleave: () => stage.hover() };
  return element(
    "li",
    { class: isSuggested(object) ? "tentative" : "accepted", ...hovering },
    element("button", { class: "plain row", "data-key": id, onclick }, swatch(kind), name, note),
    ...(isSuggested(object)
      ? [action("accept", "yes", "Accept"), action("delete", "no", "Reject")]
      : [action("delete", "no", "Delete")]),
  );
}

function showAll() {
  const { photo } = editor;
  if (!photo) return;
  const suggested = suggestedIds().length;
  showPhoto();
  byId("photo-name").textContent = byId("photo-name").title = photo.name;
  byId("photo-place").textContent =
    `${photo.index + 1} of ${project.photos}${photo.finished ? " · Finished" : ""}`;
  byId("photo-place").classList.toggle("finished", photo.finished);
  byId("waiting").textContent =
    photo.problem ?? (photo.objects.length ? "Preparing the photo…" : "Finding objects…");
  byId("waiting").hidden = photo.ready && !photo.problem;
  fill(byId("object-list"), photo.objects.map(objectRow));
  byId("no-objects").hidden = photo.objects.length > 0 || !photo.ready;
  byId("suggestions").hidden = button("finishWithout").hidden = !suggested;
  byId("suggested").textContent = `${suggested} suggested`;
  const plainWords = photo.finished ? "Next unfinished photo" : "Finish this photo";
  byId("finish-words").textContent = suggested ? `Accept ${suggested} and finish` : plainWords;
  button("finish").disabled = !photo.width || (isPreparing() && !photo.finished);
  button("reopen").hidden = !photo.finished;
  button("selectAll").hidden = !photo.objects.length;
  button("undo").disabled = !photo.can_undo;
  button("redo").disabled = !photo.can_redo;
  button("previous").disabled = photo.previous === null;
  button("next").disabled = photo.next === null;
  showSelection();
}

function showSelection() {
  const objects = editor.selected.map(objectOf),
    [first] = objects;
  for (const row of byId("object-list").querySelectorAll(".row")) {
    row.ariaPressed = editor.selected.includes(Number(row.dataset.key));
  }
  byId("selection").hidden = !first;
  byId("name").placeholder = first ? "Type a name for the selection" : "New class";
  byId("reject-word").textContent = objects.every(isSuggested) ? "Reject" : "Delete";
  button("accept").hidden = !objects.some(isSuggested);
  button("merge").hidden = objects.length < 2;
  button("alternative").hidden = objects.length !== 1 || first.alternatives < 2;
  if (first)
    button("alternative").replaceChildren(
      `Mask ${first.alternative + 1} of ${first.alternatives} `,
      element("kbd", {}, "C"),
    );
  byId("spoken").textContent =
    objects.length === 1
      ? `${classOf(first.class).name}, ${first.state}`
      : `${objects.length} selected`;
  showHint();
}

function showHint() {
  const tool = TOOLS[stage.node.dataset.tool],
    count = editor.selected.length;
  const naming = project.classes.length
    ? "Click a class, or press N to type a name."
    : "Press N and type a name.";
  const selecting = `${counted(count, "mask")} selected. ${naming} Shift-click selects more.`;
  byId("hint").textContent = tool === TOOLS.select && count ? selecting : tool.hint;
}

/** Scroll the list alone. In a narrow window, scrollIntoView would also move the photo away. */
function scrollToSelected() {
  const list = byId("object-list"),
    row = list.querySelector(`[data-key="${editor.selected.at(-1)}"]`);
  if (!row) return;
  const [inner, outer] = [row, list].map((node) => node.getBoundingClientRect());
  list.scrollTop += Math.min(inner.top - outer.top, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

addEventListener("photochange", showAll);
addEventListener("toolchange", showHint);
addEventListener("selectedchange", () => {
  showSelected();
  showSelection();
  scrollToSelected();
});

// Counts change with every edit. Only a change to the classes themselves needs a redraw.
let shownClasses = "";
addEventListener("projectchange", () => {
  const classes = JSON.stringify([
    project.photos,
    project.classes.map(({ id, name, color }) => [id, name, color]),
  ]);
  if (classes === shownClasses) return;
  shownClasses = classes;
  showClasses();
  showAll();
});

byId("name-form").onsubmit = (event) => {
  event.preventDefault();
  const name = byId("name").value.trim().replace(/\s+/g, " ");
  event.target.reset();
  if (editor.selected.length) stage.node.focus({ preventScroll: true });
  if (name) act(() => nameByTyping(name));
};
byId("name").addEventListener("keydown", (event) => event.key === "Escape" && stage.node.focus());
