// The gallery: every photo with its progress.

import { arrowKeysIn, byId, counted, element, fileName, fill, showPager } from "../viewer/dom.js";
import { classOf, goTo, linkTo, refreshProject, showTallies, STATES } from "./project.js";
import { address, fileUrl, get } from "./server.js";

const PER_PAGE = 60;

export const galleryScreen = { open: show, refresh: show };

function card({ id, name, status, objects, lost }) {
  const src = fileUrl(`photos/${id}/image`, { size: "thumb" });
  const count = objects || status === "finished" ? ` · ${counted(objects, "object")}` : "";
  const words = lost ? "Missing or changed" : STATES[status] + count;
  const note = element("span", { class: `faint cut ${lost ? "problem" : status}` }, words);
  return element(
    "a",
    { class: "card", href: linkTo({ screen: "label", photo: id }), title: name, "data-key": id },
    element("img", { loading: "lazy", alt: "", src }),
    element("span", { class: "caption" }, fileName(name), note),
  );
}

async function show() {
  const { hash } = location;
  const fields = address();
  const status = fields.get("status") ?? "all";
  const page = Number(fields.get("page"));
  await refreshProject();
  const classId = classOf(Number(fields.get("class"))).id ?? undefined;
  const query = { status, offset: page * PER_PAGE, limit: PER_PAGE };
  const { total, photos } = await get("photos", classId ? { ...query, class: classId } : query);
  if (hash !== location.hash) return;
  if (page && !photos.length) return goTo({ page: page - 1 }, true);
  for (const button of byId("statuses").children)
    button.setAttribute("aria-pressed", button.value === status);
  showTallies(byId("photo-classes"), classId, (id) => {
    if (id === null) location.hash = linkTo({ screen: "objects", class: "none" });
    else goTo({ class: id === classId ? "" : id });
  });
  byId("photo-total").textContent = counted(total, "photo") + (classId ? " with this class" : "");
  fill(byId("photo-grid"), photos.map(card));
  showPager(byId("photo-pager"), page, Math.ceil(total / PER_PAGE), (page) => goTo({ page }));
}

for (const button of byId("statuses").children)
  button.onclick = () => goTo({ status: button.value });
arrowKeysIn(byId("photo-grid"));
