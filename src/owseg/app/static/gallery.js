// The gallery: every photo with its progress.

import { arrowKeysIn, byId, counted, element, fill, showPager } from "../viewer/dom.js";
import { linkTo, project, showTallies } from "./project.js";
import { get, pictureUrl } from "./server.js";

const PER_PAGE = 60;
const STATUSES = { new: "To do", started: "Started", finished: "✓ Finished" };

/** `class` is undefined while photos of any class are shown. */
let view = { status: "all", class: undefined, page: 0 };

export const galleryScreen = { open: show, refresh: show };

function change(changes) {
  view = { ...view, page: 0, ...changes };
  return show();
}

function card({ id, name, status, objects }) {
  const picture = element("img", {
    loading: "lazy",
    alt: "",
    src: pictureUrl(`photos/${id}/image`, { size: "thumb" }),
  });
  const words =
    STATUSES[status] + (status === "new" && !objects ? "" : ` · ${counted(objects, "object")}`);
  const lines = [
    element("span", { class: "cut" }, name),
    element("span", { class: `faint cut ${status}` }, words),
  ];
  const link = {
    class: "card",
    href: linkTo({ screen: "label", photo: id }),
    title: name,
    "data-key": id,
  };
  return element("a", link, picture, element("span", { class: "caption" }, ...lines));
}

async function show() {
  if (!project.classes.some(({ id }) => id === view.class)) view.class = undefined;
  const asked = view,
    { status, page } = view;
  const filter = view.class === undefined ? {} : { class: view.class };
  const { total, photos } = await get("photos", {
    status,
    offset: page * PER_PAGE,
    limit: PER_PAGE,
    ...filter,
  });
  if (asked !== view) return;
  if (page && !photos.length) return change({ page: page - 1 });
  for (const button of byId("statuses").children) button.ariaPressed = button.value === status;
  showTallies(byId("photo-classes"), view.class, (id) => {
    if (id === null) location.hash = linkTo({ screen: "objects", class: "none" });
    else change({ class: id === view.class ? undefined : id });
  });
  byId("photo-total").textContent =
    counted(total, "photo") + (view.class === undefined ? "" : " with this class");
  fill(byId("photo-grid"), photos.map(card));
  showPager(byId("photo-pager"), page, Math.ceil(total / PER_PAGE), (page) => change({ page }));
}

for (const button of byId("statuses").children)
  button.onclick = () => change({ status: button.value });
arrowKeysIn(byId("photo-grid"));
