// The photo on the labelling screen, with its masks.

import { byId, element } from "../viewer/dom.js";
import { Stage } from "../viewer/stage.js";
import { editor, isSuggested, objectOf } from "./editor.js";
import { state } from "./machine.js";
import { outlineOf } from "./outline.js";
import { classOf } from "./project.js";
import { fileUrl } from "./server.js";

/** The long side of the server's smaller picture. The full one is fetched when zoomed past it. */
const SCREEN_SIDE = 2048;

export const stage = new Stage(byId("stage"));
const clicks = stage.overlay.appendChild(element("g"));

/** What is on the stage. `outlines` maps a mask's counts to its outlines by step. */
const shown = { frame: "", urls: "", outlines: new Map() };

export function showPhoto() {
  const { id, width, height, objects } = editor.photo;
  if (String([id, width, height]) !== shown.frame) {
    Object.assign(shown, { frame: String([id, width, height]), urls: "", outlines: new Map() });
    stage.draw([]);
    // A file that was never readable has a size of 0.
    stage.showPhoto([width || 1, height || 1]);
    stage.fit();
  }
  showPictures();
  shown.outlines = new Map(objects.map(({ counts }) => [counts, shown.outlines.get(counts) ?? {}]));
  stage.draw(objects.map(shapeOf));
}

function shapeOf(object) {
  const { name, color } = classOf(object.class);
  const outlines = shown.outlines.get(object.counts);
  const { height } = editor.photo;
  return {
    id: object.id,
    area: object.area,
    colour: color,
    tag: object.class === null ? "" : name,
    kind: isSuggested(object) ? "tentative" : "",
    outline: (step) => (outlines[step] ??= outlineOf(object.counts, height, step)),
  };
}

function showPictures() {
  const { id, width, height, readable } = editor.photo;
  const isFine = Math.max(width, height) * Math.min(stage.scale, 1) > SCREEN_SIDE;
  const sizes = readable ? ["screen", ...(isFine ? ["full"] : [])] : [];
  const urls = sizes.map((size) => fileUrl(`photos/${id}/image`, { size }));
  if (String(urls) !== shown.urls) stage.showPhoto([width || 1, height || 1], ...urls);
  shown.urls = String(urls);
}

function showClicks() {
  const dot = ([cx, cy, isOn]) =>
    element("circle", { cx, cy, r: 4.5 / stage.scale, class: isOn ? "on" : "off" });
  const points = state.selected.length === 1 ? objectOf(state.selected[0]).points : [];
  clicks.replaceChildren(...points.map(dot));
}

stage.onmove = () => {
  if (!editor.photo) return;
  byId("zoom").textContent = editor.photo.width ? `${Math.round(stage.scale * 100)}%` : "";
  showPictures();
  showClicks();
  dispatchEvent(new Event("viewchange"));
};

addEventListener("statechange", () => {
  stage.node.dataset.tool = state.tool;
  stage.node.classList.toggle("bare", state.isHidden);
  stage.select(state.selected);
  showClicks();
});
// A question lights up the masks that it is about.
addEventListener("question", (/** @type {any} */ { detail }) =>
  stage.select(detail?.length ? detail : state.selected),
);
