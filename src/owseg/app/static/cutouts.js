// A grid of the cut-outs of one class, in which strays stand out and are renamed together.

import { arrowKeysIn, byId, counted, element, fill, showPager } from "../viewer/dom.js";
import {
  chosenClass,
  classOf,
  linkTo,
  offerClasses,
  project,
  refreshProject,
  say,
} from "./project.js";
import { showTallies, tallies, UNNAMED } from "./project.js";
import { get, pictureUrl, save } from "./server.js";

const PER_PAGE = 120;

let view = { class: undefined, page: 0 };
let objects = [];
let selected = new Set();
/** The object that was clicked last, from which Shift selects a range. */
let anchor;
/** For each renaming so far, the changes that undo it. */
const undoing = [];

export const cutoutsScreen = {
  open: (fields) => change(fields.get("class") === "none" ? { class: null } : {}),
  refresh: show,
};

function change(changes) {
  view = { ...view, page: 0, ...changes };
  return show();
}

async function show() {
  if (!tallies().some(({ id }) => id === view.class))
    view.class = (tallies().find(({ count }) => count) ?? UNNAMED).id;
  const asked = view,
    { page } = view;
  const answer = await get("objects", {
    class: view.class ?? "none",
    offset: page * PER_PAGE,
    limit: PER_PAGE,
  });
  if (asked !== view) return;
  if (page && !answer.objects.length) return change({ page: page - 1 });
  objects = answer.objects;
  showTallies(byId("cutout-classes"), view.class, (id) => change({ class: id }));
  offerClasses(
    byId("rename-to"),
    [...project.classes, UNNAMED].filter(({ id }) => id !== view.class),
  );
  fill(byId("cutout-grid"), objects.map(card));
  showPager(byId("cutout-pager"), page, Math.ceil(answer.total / PER_PAGE), (page) =>
    change({ page }),
  );
  select(objects.map(({ id }) => id).filter((id) => selected.has(id)));
}

function card(object) {
  const src = pictureUrl(`objects/${object.id}/cutout`, { v: object.version });
  const handlers = {
    onclick: (event) => toggle(object.id, event.shiftKey),
    ondblclick: () => openPhotoOf(object),
  };
  return element(
    "button",
    { class: "card", title: object.photo_name, "data-key": object.id, ...handlers },
    element("img", { loading: "lazy", alt: "", src }),
    element("span", { class: "caption cut faint" }, object.photo_name),
  );
}

function toggle(id, isRange) {
  const ids = objects.map((each) => each.id),
    ends = [ids.indexOf(anchor), ids.indexOf(id)];
  if (isRange && ends[0] >= 0)
    select([...selected, ...ids.slice(Math.min(...ends), Math.max(...ends) + 1)]);
  else select(ids.filter((each) => selected.has(each) !== (each === id)));
  anchor = id;
}

export function select(ids) {
  selected = new Set(ids);
  for (const node of byId("cutout-grid").children)
    node.ariaPressed = selected.has(Number(node.dataset.key));
  const idle = objects.length
    ? "Select the ones that do not belong, and rename them."
    : "The objects that you accept appear here.";
  byId("cutout-hint").textContent = selected.size ? `${selected.size} selected` : idle;
  byId("cutouts-all").hidden = !objects.length;
  byId("cutouts-all").textContent = selected.size === objects.length ? "Select none" : "Select all";
  byId("cutout-photo").hidden = selected.size !== 1;
  byId("rename").hidden = !byId("rename-to").length || !objects.length;
  byId("rename").lastChild.disabled = !selected.size;
  byId("rename-undo").hidden = !undoing.length;
}

export const selectAll = () =>
  select(selected.size === objects.length ? [] : objects.map(({ id }) => id));

function openPhotoOf({ photo, id }) {
  location.hash = linkTo({ screen: "label", photo, object: id });
}

async function apply(changes) {
  const { undo } = await save("POST", "objects/rename", { changes });
  await refreshProject();
  return undo;
}

export async function rename(classId) {
  if (!selected.size || classId === view.class) return;
  const changes = [...selected].map((id) => ({ id, class: classId }));
  select([]);
  undoing.push(await apply(changes));
  say(`${counted(changes.length, "object")} moved to ${classOf(classId).name}.`);
  await show();
}

export async function undoRenaming() {
  if (!undoing.length) return;
  await apply(undoing.pop());
  await show();
}

byId("cutouts-all").onclick = selectAll;
byId("cutout-photo").onclick = () => openPhotoOf(objects.find(({ id }) => selected.has(id)));
byId("rename-undo").onclick = undoRenaming;
byId("rename").onsubmit = (event) => {
  event.preventDefault();
  rename(chosenClass(byId("rename-to")));
};
arrowKeysIn(byId("cutout-grid"));
