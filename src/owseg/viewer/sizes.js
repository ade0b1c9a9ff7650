// Objects' areas, as text and as a histogram.

import { counted, element } from "./dom.js";

const BINS = 30;
/** The histogram's axis is logarithmic if the largest area is this many times the median. */
const WIDE_RANGE = 10;

const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, useGrouping: false });
const areaText = (area, unit) =>
  `${area >= 100 ? Math.round(area) : DIGITS.format(area)} ${unit ? `${unit.replace("um", "µm")}²` : "px"}`;

/** Word an area of so many pixels in the unit of its image. */
export const sizeText = (pixels, image) => areaText(pixels * (image.pixelArea ?? 1), image.unit);

/** Draw the areas of all images' objects, in the images' unit if they all have the same. */
export function showHistogram(node, images, pixelsOf) {
  const unit = images.every((each) => each.unit === images[0].unit) ? images[0]?.unit : undefined;
  const areas = Float64Array.from(
    images.flatMap((image) =>
      pixelsOf(image)
        .filter(Boolean)
        .map((pixels) => pixels * (unit ? image.pixelArea : 1)),
    ),
  ).sort();
  node.hidden = !areas.length;
  if (node.hidden) return;
  const median = (areas[(areas.length - 1) >> 1] + areas[areas.length >> 1]) / 2;
  const isWide = areas.at(-1) > WIDE_RANGE * median;
  const [toAxis, fromAxis] = isWide ? [Math.log, Math.exp] : [Number, Number];
  const start = toAxis(areas[0]);
  const step = (toAxis(areas.at(-1)) - start) / BINS;
  const counts = new Array(step ? BINS : 1).fill(0);
  for (const area of areas)
    counts[Math.min(Math.floor((toAxis(area) - start) / (step || 1)), BINS - 1)] += 1;

  const edge = (i) => areaText(fromAxis(start + i * step), unit);
  const highest = Math.max(...counts);
  const [, bars, axis] = node.children;
  bars.replaceChildren(
    ...counts.map((count, i) =>
      element("span", {
        title: `${counted(count, "object")} from ${edge(i)} to ${edge(i + 1)}`,
        style: `height: ${count && Math.max((100 * count) / highest, 2)}%`,
      }),
    ),
  );
  const middle = `median ${areaText(median, unit)}${isWide ? ", logarithmic axis" : ""}`;
  bars.ariaLabel = `A histogram of areas from ${edge(0)} to ${edge(BINS)}, ${middle}`;
  axis.replaceChildren(...[edge(0), middle, edge(BINS)].map((text) => element("span", {}, text)));
}
