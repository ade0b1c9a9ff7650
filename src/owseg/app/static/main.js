// Starts the page, shows the screen that the address names, and follows other tabs' changes.

import { byId, findAll } from "../viewer/dom.js";
import { listenForCommands } from "./commands.js";
import { cutoutsScreen } from "./cutouts.js";
import { galleryScreen } from "./gallery.js";
import { labelScreen } from "./label.js";
import { linkTo, project, refreshProject, say } from "./project.js";
import { address, get, inOrder, pause, PROJECT, Refusal, takeToken } from "./server.js";

const PING_MS = 2000;
const SCREENS = { label: labelScreen, photos: galleryScreen, objects: cutoutsScreen };

/** How far down each address was scrolled. The address itself holds the filter and the page. */
const scrolled = new Map();

async function route(event) {
  takeToken();
  // All that the page holds is one project's, so another project's link starts it afresh.
  if (address().get("project") !== PROJECT) return location.reload();
  const left = event ? new URL(event.oldURL).hash : "";
  scrolled.set(left, scrollY);
  if (!Object.hasOwn(SCREENS, address().get("screen")))
    history.replaceState(null, "", linkTo({ screen: "label" }));
  const { hash } = location;
  const name = address().get("screen");
  for (const link of findAll("[data-screen]")) {
    const { screen } = link.dataset;
    if (screen !== "label" && left.includes(`screen=${screen}`)) link.href = left;
    else link.href ||= linkTo({ screen });
    link.setAttribute("aria-current", screen === name ? "page" : "false");
    byId(screen).hidden = screen !== name;
  }
  byId(name).ariaBusy = "true";
  try {
    await SCREENS[name].open(address());
  } finally {
    byId(name).ariaBusy = null;
  }
  return scrollTo(0, scrolled.get(hash) ?? 0);
}

function showProject() {
  document.title = `${project.name} · owseg`;
  byId("project-name").textContent = project.name;
  byId("finished").textContent = `${project.finished} of ${project.photos} finished`;
  Object.assign(byId("progress"), { max: project.photos || 1, value: project.finished });
}

const refresh = () => SCREENS[address().get("screen")]?.refresh();

/** Ask whether anything changed. This is also how an idle page learns that the server is gone. */
async function follow() {
  for (let seen = project.revision; ; await pause(PING_MS)) {
    try {
      const { revision } = await get("ping");
      if (revision === seen) continue;
      seen = revision;
      await inOrder(refresh);
    } catch (error) {
      say(error.message);
    }
  }
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  say(event.reason.message);
});
addEventListener("projectchange", showProject);
history.scrollRestoration = "manual";
takeToken();
// Until the project has loaded, which an old token prevents, a new link starts the page afresh.
onhashchange = () => location.reload();
await refreshProject();
listenForCommands();
onhashchange = route;
route();
follow();
