// A grid of the cut-outs of one class, in which strays stand out and are renamed or deleted.

import { arrowKeysIn, byId, element, fileName, fill, showPager } from "../viewer/dom.js";
import { change, nextAction, perform, travel } from "./actions.js";
import { goTo, linkTo, project, refreshProject, say, showTallies, tallies } from "./project.js";
import { address, fileUrl, get } from "./server.js";

const PER_PAGE = 120;

let objects = [];
let selected = new Set();
/** The object that was clicked last, from which Shift selects a range. */
let anchor;

export const cutoutsScreen = { open: show, refresh: show };

async function show() {
  const { hash } = location;
  const fields = address();
  const page = Number(fields.get("page"));
  const keyOf = (id) => String(id ?? "none");
  await refreshProject();
  const shown = tallies().find(({ id }) => keyOf(id) === fields.get("class"));
  const id = (shown ?? tallies().find(({ count }) => count) ?? project.classes[0])?.id;
  const query = { class: keyOf(id), offset: page * PER_PAGE, limit: PER_PAGE };
  const answer = await get("objects", query);
  if (hash !== location.hash) return;
  if (page && !answer.objects.length) return goTo({ page: page - 1 }, true);
  // The address names the class, so that the grid stays with it when its last object goes.
  if (!shown && id) history.replaceState(null, "", linkTo({ screen: "objects", class: id }));
  // A click is lost if its card is replaced between the press and the release.
  if (JSON.stringify(answer.objects) !== JSON.stringify(objects))
    fill(byId("cutout-grid"), answer.objects.map(card));
  objects = answer.objects;
  byId("cutout-undo").disabled = !nextAction("undo", "objects");
  showTallies(byId("cutout-classes"), id, (id) => goTo({ class: keyOf(id) }));
  const pages = Math.ceil(answer.total / PER_PAGE);
  showPager(byId("cutout-pager"), page, pages, (page) => goTo({ page }));
  select(objects.map(({ id }) => id).filter((id) => selected.has(id)));
}

function card(object) {
  const src = fileUrl(`objects/${object.id}/cutout`, { v: object.version });
  const onclick = (event) => toggle(object.id, event.shiftKey);
  return element(
    "button",
    { class: "card", "data-key": object.id, onclick, ondblclick: () => openPhotoOf(object) },
    element("img", { loading: "lazy", alt: "", src }),
    element("span", { class: "caption faint" }, fileName(object.photo_name)),
  );
}

function toggle(id, isRange) {
  const ids = objects.map((each) => each.id);
  const ends = [ids.indexOf(anchor), ids.indexOf(id)];
  if (isRange && ends[0] >= 0)
    select([...selected, ...ids.slice(Math.min(...ends), Math.max(...ends) + 1)]);
  else select(ids.filter((each) => selected.has(each) !== (each === id)));
  anchor = id;
}

export function select(ids) {
  selected = new Set(ids);
  for (const node of byId("cutout-grid").children)
    node.setAttribute("aria-pressed", selected.has(Number(node.dataset.key)));
  const idle = objects.length
    ? "Select the ones that do not belong, and rename or delete them."
    : "The objects that you accept appear here.";
  byId("cutout-hint").textContent = selected.size ? `${selected.size} selected` : idle;
  byId("cutouts-all").disabled = !objects.length;
  byId("cutouts-all").textContent =
    objects.length && selected.size === objects.length ? "Select none" : "Select all";
  byId("cutout-photo").disabled = selected.size !== 1;
  for (const node of [byId("cutout-delete"), ...byId("rename").elements])
    node.disabled = !selected.size;
}

export const selectAll = () =>
  select(selected.size === objects.length ? [] : objects.map(({ id }) => id));

function openPhotoOf({ photo, id }) {
  // The first click of a double-click selected it, and it must not be renamed with the next strays.
  select([...selected].filter((each) => each !== id));
  location.hash = linkTo({ screen: "label", photo, object: id });
}

function changeSelected(op, fields) {
  const ids = [...selected];
  if (!ids.length) return undefined;
  select([]);
  return perform(async () => {
    say((await change("POST", `objects/${op}`, { ids, ...fields })).note);
    await show();
  });
}

/** `fields` hold a `class` or a `name`, which may be new. */
export const rename = (fields) => changeSelected("rename", fields);
export const remove = () => changeSelected("delete");

/** This screen undoes only what was done on it, since it shows nothing else. */
export const stepHistory = (way) =>
  perform(async () => {
    const action = nextAction(way, "objects");
    if (action) await travel(way, action).finally(show);
  });

byId("cutouts-all").onclick = selectAll;
byId("cutout-photo").onclick = () => openPhotoOf(objects.find(({ id }) => selected.has(id)));
byId("rename").onsubmit = (event) => {
  event.preventDefault();
  rename({ name: byId("rename-to").value });
  event.target.reset();
};
arrowKeysIn(byId("cutout-grid"));
