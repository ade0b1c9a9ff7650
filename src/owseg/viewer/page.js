// The static viewer: a grid of images, and one image opened large.

import {
  ARROWS,
  arrowKeysIn,
  byId,
  clamp,
  counted,
  element,
  fileName,
  fill,
  keyName,
  showPager,
} from "./dom.js";
import { modesFor, rounded } from "./modes.js";
import { showHistogram, sizeText } from "./sizes.js";
import { Stage } from "./stage.js";

// Only one page of images is in the document, and only their masks are loaded.
const PER_PAGE = 24;
const MOST_ON_A_CARD = 1000;
const CONTROLS = ["mode", "score", "order", "search"];

const { results, images, failures, unlisted, skipped } = JSON.parse(byId("index").textContent);
const modes = modesFor(
  results,
  images.some((image) => "objects" in image),
);
const mode = () => modes[byId("mode").selectedIndex];
const threshold = () => rounded(Number(byId("score").value));
const tallyOf = (image) => mode().words(mode().tally(image, threshold()));
function nameOf({ label, track, objectId }) {
  const name = track === undefined ? label : `${label || "object"} #${track}`;
  return objectId === undefined ? name : `${objectId}: ${name || "object"}`;
}
const scoreOf = ({ score }) => (score === undefined ? "" : rounded(score).toFixed(2));
const describe = (shape) =>
  [nameOf(shape), shape.note, scoreOf(shape), shape.size].filter(Boolean).join(", ");
const swatch = (colour) => element("span", { class: "swatch", colour });
const linksOf = (image) =>
  Object.entries(image.links ?? {}).map(([text, href]) => element("a", { href }, text));

const large = new Stage(byId("stage"));
/** The images that pass the search, in the chosen order. */
let listed = [];
let page = 0;
/** How far down the grid was when it was last shown. */
let scrolled = 0;
let cards = new Map();
/** The image that is open, its shapes, and the id of the picked one. */
let opened,
  openShapes = [],
  picked;

/** The masks of each image by its number, or null while they load. */
const loaded = new Map();

// Each image's script calls this.
window["receive"] = (number, masks) => {
  Object.values(masks)
    .flat(2)
    .forEach((mask, id) => (mask.id = id));
  loaded.set(number, masks);
  if (number === opened?.number) showOpened();
  else if (cards.has(number)) drawCard(cards.get(number));
};

/** Return an image's shapes. There are none until its script, which this starts to load, has run. */
function shapesOf(image) {
  if (!loaded.has(image.number)) {
    loaded.set(image.number, null);
    document.head.append(
      element("script", {
        src: `viewer/${image.number}.js`,
        onload: ({ target }) => target.remove(),
      }),
    );
  }
  const masks = loaded.get(image.number);
  return (masks ? mode().shapes(image, masks, threshold()) : []).map((shape) => ({
    ...shape,
    // Sheets of earlier releases have no positions, and their areas are those in the preview.
    objectId: image.firstId && "position" in shape ? image.firstId + shape.position : undefined,
    size: image.areas && shape.area ? sizeText(shape.area, image) : "",
    outline: () => shape.path,
    tag: shape.label === "object" ? "" : shape.label,
  }));
}

function makeCard(image) {
  const node = element("div", {
    role: "button",
    tabindex: 0,
    "aria-label": image.name,
    "data-key": image.number,
    onclick: () => open(image),
    onkeydown(event) {
      if (!["Enter", " "].includes(event.key)) return;
      event.preventDefault();
      open(image);
    },
  });
  const stage = new Stage(node, { isThumbnail: true });
  stage.showPhoto(image.size, `viewer/${image.number}.jpg`);
  const name = fileName(image.name);
  const count = element("span", { class: "count cut faint" });
  stage.onhover = (shape) => (count.textContent = shape ? describe(shape) : tallyOf(image));
  const caption = element("figcaption", { class: "bar" }, name, count, ...linksOf(image));
  return { image, stage, count, figure: element("figure", { class: "card" }, node, caption) };
}

function drawCard({ image, stage, count }) {
  stage.draw(shapesOf(image).slice(0, MOST_ON_A_CARD));
  count.textContent = tallyOf(image);
}

function showGrid() {
  const pages = Math.max(1, Math.ceil(listed.length / PER_PAGE));
  page = clamp(page, 0, pages - 1);
  const shown = listed.slice(page * PER_PAGE, (page + 1) * PER_PAGE);
  cards = new Map(shown.map((image) => [image.number, cards.get(image.number) ?? makeCard(image)]));
  for (const number of loaded.keys()) if (!cards.has(number)) loaded.delete(number);
  fill(
    byId("grid"),
    [...cards.values()].map((card) => card.figure),
  );
  cards.forEach(drawCard);
  showPager(byId("pager"), page, pages, turnTo);
  showMissedClasses();
  showHistogram(byId("sizes"), listed, (image) => mode().areas?.(image, threshold()) ?? []);
}

function showMissedClasses() {
  const { isMissed } = mode(),
    least = threshold(),
    tallies = new Map();
  for (const image of isMissed ? listed : []) {
    image.classes.forEach((name, i) => {
      const [missed, all] = tallies.get(name) ?? [0, 0];
      tallies.set(name, [missed + Number(isMissed(image, i, least)), all + 1]);
    });
  }
  const rows = [...tallies]
    .filter(([name, [missed]]) => name && missed)
    .sort((a, b) => b[1][0] - a[1][0]);
  const item = ([name, [missed, all]]) =>
    element(
      "li",
      {},
      element("span", { class: "cut" }, name),
      " ",
      element("span", { class: "faint" }, `${missed} of ${all}`),
    );
  byId("missed").hidden = !rows.length;
  byId("missed").lastChild.replaceChildren(...rows.map(item));
}

function showOpened() {
  const place = listed.indexOf(opened);
  byId("name").replaceChildren(fileName(opened.name));
  byId("links").replaceChildren(...linksOf(opened));
  byId("place").textContent = place < 0 ? "" : `${place + 1} of ${listed.length}`;
  byId("previous").disabled = place < 1;
  byId("next").disabled = place === listed.length - 1;
  openShapes = shapesOf(opened).sort(
    (a, b) => Number(b.note === "missed") - Number(a.note === "missed"),
  );
  large.draw(openShapes);
  fill(byId("masks"), openShapes.map(maskRow));
  pick(picked);
}

function maskRow(shape) {
  const onclick = () => {
    pick(shape.id);
    large.revealShape(shape.id);
  };
  const name = element("span", { class: "cut grow" }, nameOf(shape) || "object");
  const note = element("span", { class: "faint" }, shape.note ?? scoreOf(shape));
  const size = element("span", { class: "faint" }, shape.size);
  const hovering = {
    onpointerenter: () => large.hover(shape.id),
    onpointerleave: () => large.hover(),
  };
  const attributes = { class: "plain row", "data-key": shape.id, onclick, ...hovering };
  return element("li", {}, element("button", attributes, swatch(shape.colour), name, size, note));
}

function pick(id) {
  picked = id;
  large.select([id]);
  showAbout();
  for (const row of byId("masks").querySelectorAll("button"))
    row.ariaPressed = row.dataset.key === String(id);
}

/** Describe the mask under the pointer, or else the picked one, or else the image. */
function showAbout(shape = openShapes.find((each) => each.id === picked)) {
  if (!opened) return;
  const drawn = loaded.get(opened.number)?.results[0]?.length;
  const more = drawn < opened.scores[0]?.length ? `, the best ${drawn} drawn` : "";
  byId("about").textContent = (shape && describe(shape)) || tallyOf(opened) + more;
}

function stepMask(step) {
  const place = openShapes.findIndex((each) => each.id === picked);
  const row =
    byId("masks").children[
      (Math.max(place, Math.min(-step, 0)) + step + openShapes.length) % openShapes.length
    ];
  row?.firstChild.click();
  row?.firstChild.focus();
}

function stepImage(step) {
  const image = listed[listed.indexOf(opened) + step];
  if (image) setOpened(image);
  remember();
}

function show() {
  const current = mode(),
    least = threshold(),
    wanted = byId("search").value.toLowerCase();
  const rows = images
    .filter((image) => image.name.toLowerCase().includes(wanted))
    .map((image) => ({ image, counts: current.tally(image, least) }));
  if (current.sorts && byId("order").value === "worst")
    rows.sort((a, b) => b.counts[0] - a.counts[0]);
  listed = rows.map((row) => row.image);

  const totals = [0, 1, 2].map((i) => rows.reduce((total, row) => total + (row.counts[i] ?? 0), 0));
  byId("summary").textContent = `${current.words(totals)} in ${counted(rows.length, "image")}`;
  const key = ([text, colour]) =>
    element("span", {}, swatch(colour), element("bdi", { class: "cut" }, text));
  byId("legend").replaceChildren(...Object.entries(current.legend ?? {}).map(key));
  byId("threshold").value = least.toFixed(2);
  byId("score-field").hidden = Boolean(current.hasNoScores);
  byId("order-field").hidden = !current.sorts;
  if (opened) showOpened();
  else showGrid();
}

/** Open an image, or with none return to the grid, at the image that was open. */
function setOpened(image) {
  const last = opened;
  [opened, picked] = [image, undefined];
  byId("overview").hidden = Boolean(image);
  byId("photo").hidden = !image;
  document.body.classList.toggle("open", Boolean(image));
  if (image) {
    large.showPhoto(image.size, `viewer/${image.number}.jpg`);
    large.fit();
  } else if (listed.includes(last)) page = Math.floor(listed.indexOf(last) / PER_PAGE);
  show();
  if (!image) {
    scrollTo(0, scrolled);
    cards.get(last?.number)?.stage.node.focus();
  } else if (!byId("photo").contains(document.activeElement)) large.node.focus();
}

// The browser's history holds the controls and the open image, so Back and a reload restore both.
const snapshot = () => ({
  values: CONTROLS.map((id) => byId(id).value),
  page,
  scrolled: opened ? scrolled : (scrolled = scrollY),
  opened: opened?.number,
});
const remember = () => history.replaceState(snapshot(), "");
const openFromHistory = () =>
  setOpened(images.find((image) => image.number === history.state?.opened));

function open(image) {
  remember();
  setOpened(image);
  history.pushState(snapshot(), "");
}

function turnTo(number) {
  page = number;
  show();
  remember();
}

const KEYS = {
  ArrowLeft: () => stepImage(-1),
  ArrowRight: () => stepImage(1),
  ArrowUp: () => stepMask(-1),
  ArrowDown: () => stepMask(1),
  "+": () => large.zoomBy(1.5),
  "=": () => large.zoomBy(1.5),
  "-": () => large.zoomBy(1 / 1.5),
  0: () => large.fit(),
  h: () => large.node.classList.toggle("bare"),
  Escape: () => history.back(),
};
for (const [arrow, [x, y]] of Object.entries(ARROWS))
  KEYS[`Shift+${arrow}`] = () => large.panBy(-80 * x, -80 * y);

addEventListener("keydown", (event) => {
  const action = opened && KEYS[keyName(event)];
  if (!action || (event.repeat && event.key === "Escape")) return;
  event.preventDefault();
  action();
});
addEventListener("popstate", () => {
  openFromHistory();
  remember();
});
const BUTTONS = {
  close: "Escape",
  previous: "ArrowLeft",
  next: "ArrowRight",
  "zoom-in": "+",
  "zoom-out": "-",
  fit: "0",
};
for (const [id, key] of Object.entries(BUTTONS)) byId(id).onclick = KEYS[key];
large.onclick = (point) => pick(large.shapeAt(point)?.id);
large.onhover = showAbout;
arrowKeysIn(byId("grid"));

// Other tools' scores may be logits, or out of 100.
const scores = images.flatMap((image) => image.scores.flat());
byId("score").min = scores.reduce((a, b) => Math.min(a, b), 0);
byId("score").max = scores.reduce((a, b) => Math.max(a, b), 1);
byId("score").value = byId("score").min;
byId("score").oninput = show;
byId("score").onchange = remember;
for (const id of ["mode", "order", "search"]) byId(id).oninput = () => turnTo(0);
byId("mode").append(...modes.map(({ title }, value) => element("option", { value }, title)));
byId("mode-field").hidden = modes.length === 1;

const messages = unlisted ? [...failures, `And ${unlisted} more.`] : failures;
byId("skipped").hidden = !failures.length;
byId("skipped").firstChild.textContent = `${counted(skipped, "image")} skipped`;
byId("skipped").lastChild.append(...messages.map((message) => element("li", {}, message)));

history.state?.values.forEach((value, i) => (byId(CONTROLS[i]).value = value));
if (!mode()) byId("mode").selectedIndex = 0;
page = history.state?.page ?? 0;
scrolled = history.state?.scrolled ?? 0;
history.scrollRestoration = "manual";
for (const type of ["scrollend", "beforeunload"]) addEventListener(type, remember);
openFromHistory();
