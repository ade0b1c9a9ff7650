// Starts the page, shows the screen that the address names, and follows other tabs' changes.

import { byId, findAll } from "../viewer/dom.js";
import { listenForCommands } from "./commands.js";
import { cutoutsScreen } from "./cutouts.js";
import { galleryScreen } from "./gallery.js";
import { labelScreen } from "./label.js";
import { linkTo, project, refreshProject, say } from "./project.js";
import { address, get, pause, Refusal, takeToken } from "./server.js";

const PING_MS = 2000;
const SCREENS = { label: labelScreen, photos: galleryScreen, objects: cutoutsScreen };

function route() {
  const fields = address();
  if (!Object.hasOwn(SCREENS, fields.get("screen")))
    history.replaceState(null, "", linkTo({ screen: "label" }));
  const name = address().get("screen");
  for (const link of findAll("[data-screen]")) {
    const { screen } = link.dataset;
    link.href = linkTo({ screen });
    link.ariaCurrent = screen === name ? "page" : null;
    byId(screen).hidden = screen !== name;
  }
  return SCREENS[name].open(fields);
}

function showProject() {
  document.title = `${project.name} · owseg`;
  byId("project-name").textContent = project.name;
  byId("finished").textContent = `${project.finished} of ${project.photos} finished`;
  Object.assign(byId("progress"), { max: project.photos, value: project.finished });
}

/** Ask whether anything changed. This is also how an idle page learns that the server is gone. */
async function follow() {
  for (let seen = project.revision; ; await pause(PING_MS)) {
    try {
      const { revision } = await get("ping");
      if (revision === seen) continue;
      seen = revision;
      await refreshProject();
      await SCREENS[address().get("screen")].refresh();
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
addEventListener("hashchange", takeToken);
takeToken();
await refreshProject();
listenForCommands();
addEventListener("hashchange", route);
route();
follow();
