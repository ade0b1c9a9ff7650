"use strict";

// Only one page of images is in the document, and only their masks are loaded.
const PER_PAGE = 24;
const GREEN = "#1fc98e", RED = "#ff3d71", BLUE = "#2e9bff", ORANGE = "#ffab1a", GREY = "#aaa";

const { results, images, failures } = JSON.parse(document.getElementById("index").textContent);
const control = (id) => document.getElementById(id);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const hue = (rank) => `hsl(${(198 + rank * 222.49) % 360} 100% 57%)`;
const threshold = () => Number(control("score").value);
const passes = (score, least) => score !== null && score >= least;

// A mode counts from the index alone (`tally`), words the counts, and colours the loaded masks.
// Of its counts, the first is the one that "worst first" sorts by.
function predictionsMode(file) {
  return {
    title: results.length > 1 ? `Predictions of ${results[file]}` : "Predictions",
    tally: (image, least) => [image.scores[file].filter((score) => score >= least).length],
    words: ([count]) => counted(count, "mask"),
    shapes: (image, masks, least) =>
      masks.results[file]
        .map((mask, i) => ({ ...mask, colour: hue(i), score: image.scores[file][i] }))
        .filter((mask) => mask.score >= least),
  };
}

function foundMode(file) {
  return {
    title: results.length > 1 ? `Found and missed by ${results[file]}` : "Found and missed",
    legend: { "found (mask IoU 0.5)": GREEN, missed: RED, ignored: GREY },
    sorts: true,
    tally: (image, least) => [image.found[file].filter((score) => !passes(score, least)).length, image.objects],
    words: ([missed, objects]) => `${missed} of ${objects} missed`,
    shapes: (image, masks, least) => [
      ...crowds(masks),
      ...masks.objects.map((mask, i) => {
        const score = image.found[file][i];
        return passes(score, least) ? { ...mask, colour: GREEN, score } : { ...mask, colour: RED, note: "missed" };
      }),
    ],
  };
}

function comparisonMode() {
  // For each object, the one file that finds it, or -1.
  const finders = (image, least) =>
    image.found[0].map((first, i) => {
      const [a, b] = [passes(first, least), passes(image.found[1][i], least)];
      return a === b ? -1 : Number(b);
    });
  return {
    title: "Found by only one file",
    legend: { [`first: ${results[0]}`]: BLUE, [`second: ${results[1]}`]: ORANGE },
    sorts: true,
    tally(image, least) {
      const [first, second] = [0, 1].map((file) => finders(image, least).filter((each) => each === file).length);
      return [first + second, first, second];
    },
    words: ([, first, second]) => `${first} only by the first, ${second} only by the second`,
    shapes: (image, masks, least) =>
      finders(image, least).flatMap((file, i) =>
        file < 0 ? [] : [{ ...masks.objects[i], colour: [BLUE, ORANGE][file], score: image.found[file][i] }],
      ),
  };
}

function annotationsMode() {
  return {
    title: "Annotations",
    hasNoScores: true,
    tally: (image) => [image.objects],
    words: ([count]) => counted(count, "object"),
    shapes: (image, masks) => [...crowds(masks), ...masks.objects.map((mask, i) => ({ ...mask, colour: hue(i) }))],
  };
}

const crowds = (masks) => masks.crowds.map((mask) => ({ ...mask, colour: GREY, note: "ignored", isCrowd: true }));

const isAnnotated = "objects" in images[0];
const files = [...results.keys()];
const modes = [
  ...(isAnnotated && files.length === 2 ? [comparisonMode()] : []),
  ...(isAnnotated ? files.map(foundMode) : []),
  ...files.map(predictionsMode),
  ...(isAnnotated ? [annotationsMode()] : []),
];
const mode = () => modes[control("mode").selectedIndex];

// Users' text only ever goes into text nodes.
function element(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "image", "path"].includes(tag);
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

let cards = new Map();
let page = 0;

function makeCard(image) {
  const [width, height] = image.size;
  const photo = element("image", { href: `viewer/${image.number}.jpg`, width, height });
  const svg = element("svg", { viewBox: `0 0 ${width} ${height}` }, photo);
  const count = element("span", { class: "count" });
  const links = Object.entries(image.links ?? {}).map(([text, href]) => element("a", { href }, text));
  const caption = element("figcaption", {}, element("span", { class: "name" }, image.name), count, ...links);
  const card = { image, photo, svg, count, figure: element("figure", {}, svg, caption), masks: null };
  svg.onpointerover = (event) => pick(card, event.target);
  svg.onpointerleave = () => pick(card, null);
  svg.onclick = () => card.figure.classList.toggle("large") && card.figure.scrollIntoView();
  const script = element("script", { src: `viewer/${image.number}.js` });
  script.onload = () => script.remove();
  document.head.append(script);
  return card;
}

// Each image's script calls this.
function receive(number, masks) {
  const card = cards.get(number);
  if (!card) return;
  card.masks = masks;
  draw(card);
}

function draw(card) {
  const shapes = card.masks ? mode().shapes(card.image, card.masks, threshold()) : [];
  // Small masks go on top, where the pointer can reach them.
  const paths = shapes
    .sort((a, b) => b.area - a.area)
    .map((shape) => {
      const path = element("path", { d: shape.path, style: `--colour: ${shape.colour}` });
      path.classList.toggle("crowd", Boolean(shape.isCrowd));
      path.dataset.about = [shape.label, shape.note, shape.score?.toFixed(2)].filter(Boolean).join(", ");
      return path;
    });
  card.svg.replaceChildren(card.photo, ...paths);
  pick(card, null);
}

function pick(card, target) {
  const isMask = target?.tagName === "path";
  card.svg.querySelector(".picked")?.classList.remove("picked");
  card.svg.classList.toggle("picking", isMask);
  if (isMask) target.classList.add("picked");
  card.count.textContent = isMask ? target.dataset.about : mode().words(mode().tally(card.image, threshold()));
}

function show() {
  const current = mode(), least = threshold(), wanted = control("search").value.toLowerCase();
  const rows = images
    .filter((image) => image.name.toLowerCase().includes(wanted))
    .map((image) => ({ image, counts: current.tally(image, least) }));
  if (current.sorts && control("order").value === "worst") rows.sort((a, b) => b.counts[0] - a.counts[0]);

  const pages = Math.max(1, Math.ceil(rows.length / PER_PAGE));
  page = Math.max(0, Math.min(page, pages - 1));
  const shown = rows.slice(page * PER_PAGE, (page + 1) * PER_PAGE);
  cards = new Map(shown.map(({ image }) => [image.number, cards.get(image.number) ?? makeCard(image)]));
  cards.forEach(draw);
  document.querySelector("main").replaceChildren(...[...cards.values()].map((card) => card.figure));

  const totals = current.tally(images[0], least).map((_, i) => sum(rows.map((row) => row.counts[i])));
  control("summary").textContent = `${current.words(totals)} in ${counted(rows.length, "image")}`;
  const keys = Object.entries(current.legend ?? {});
  control("legend").replaceChildren(...keys.map(([text, colour]) => element("b", { style: `--colour: ${colour}` }, text)));
  control("threshold").value = least.toFixed(2);
  control("score").parentNode.hidden = Boolean(current.hasNoScores);
  control("order").parentNode.hidden = !current.sorts;
  control("mode").parentNode.hidden = modes.length === 1;
  control("place").textContent = `${page + 1} of ${pages}`;
  control("place").parentNode.hidden = pages === 1;
  control("previous").disabled = page === 0;
  control("next").disabled = page === pages - 1;
}

function turnTo(number) {
  page = number;
  show();
  scrollTo(0, 0);
}

// Other tools' scores may be logits, or out of 100.
const scores = images.flatMap((image) => image.scores.flat());
control("score").min = scores.reduce((a, b) => Math.min(a, b), 0);
control("score").max = scores.reduce((a, b) => Math.max(a, b), 1);
control("score").value = control("score").min;
control("score").oninput = show;
for (const id of ["mode", "order", "search"]) control(id).oninput = () => turnTo(0);
control("previous").onclick = () => turnTo(page - 1);
control("next").onclick = () => turnTo(page + 1);
control("mode").append(...modes.map(({ title }) => element("option", {}, title)));
control("failures").append(...failures.map((message) => element("div", {}, `Skipped: ${message}`)));
show();
