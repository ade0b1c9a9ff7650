// What the viewer can show: predictions, annotations, found and missed objects, or two files compared.

import { counted } from "./dom.js";

const GREEN = "#1fc98e",
  RED = "#ff3d71",
  BLUE = "#2e9bff",
  ORANGE = "#ffab1a",
  GREY = "#aaa";

const hue = (rank) => `hsl(${(198 + rank * 222.49) % 360} 100% 57%)`;
/** Scores are compared as they are shown, so that "from 0.93" keeps all that read 0.93. */
export const rounded = (score) => Math.round(score * 100) / 100;
const passes = (score, least) => score !== null && rounded(score) >= least;

// A mode counts from the index alone (`tally`), words the counts, and colours the loaded masks.
// Of its counts, the first is the one that "worst first" sorts by. With `areas` it has a histogram.
function predictionsMode(results, file) {
  return {
    title: results.length > 1 ? `Predictions of ${results[file]}` : "Predictions",
    tally: (image, least) => [image.scores[file].filter((score) => passes(score, least)).length],
    words: ([count]) => counted(count, "mask"),
    areas: (image, least) =>
      image.areas?.[file].filter((_, i) => passes(image.scores[file][i], least)),
    shapes: (image, masks, least) =>
      masks.results[file]
        .map((mask, i) => ({ ...mask, colour: hue(mask.track ?? i), score: image.scores[file][i] }))
        .filter((mask) => passes(mask.score, least)),
  };
}

function foundMode(results, file) {
  return {
    title: results.length > 1 ? `Found and missed by ${results[file]}` : "Found and missed",
    legend: { "found (mask IoU 0.5)": GREEN, missed: RED, ignored: GREY },
    sorts: true,
    tally: (image, least) => [
      image.found[file].filter((score) => !passes(score, least)).length,
      image.objects,
    ],
    isMissed: (image, i, least) => !passes(image.found[file][i], least),
    words: ([missed, objects]) => `${missed} of ${objects} missed`,
    shapes: (image, masks, least) => [
      ...crowds(masks),
      ...masks.objects.map((mask, i) => {
        const score = image.found[file][i];
        return passes(score, least)
          ? { ...mask, colour: GREEN, score }
          : { ...mask, colour: RED, note: "missed" };
      }),
    ],
  };
}

function comparisonMode(results) {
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
      const [first, second] = [0, 1].map(
        (file) => finders(image, least).filter((each) => each === file).length,
      );
      return [first + second, first, second];
    },
    words: ([, first, second]) => `${first} only by the first, ${second} only by the second`,
    shapes: (image, masks, least) =>
      finders(image, least).flatMap((file, i) =>
        file < 0
          ? []
          : [{ ...masks.objects[i], colour: [BLUE, ORANGE][file], score: image.found[file][i] }],
      ),
  };
}

function annotationsMode() {
  return {
    title: "Annotations",
    hasNoScores: true,
    tally: (image) => [image.objects],
    areas: (image) => image.objectAreas,
    words: ([count]) => counted(count, "object"),
    shapes: (image, masks) => [
      ...crowds(masks),
      ...masks.objects.map((mask, i) => ({ ...mask, colour: hue(mask.track ?? i) })),
    ],
  };
}

const crowds = (masks) =>
  masks.crowds.map((mask) => ({ ...mask, colour: GREY, note: "ignored", kind: "tentative" }));

/** List the modes that suit these prediction files, the most telling first. */
export function modesFor(results, isAnnotated) {
  const predictions = results.map((_, file) => predictionsMode(results, file));
  if (!isAnnotated) return predictions;
  const comparisons = results.length === 2 ? [comparisonMode(results)] : [];
  return [
    ...comparisons,
    ...results.map((_, file) => foundMode(results, file)),
    ...predictions,
    annotationsMode(),
  ];
}
