// From a mask's COCO run-length code to its outline. No bitmap is made, so a photo's size costs little.

/** Unpack the run lengths, as `expand` in core/rle.py does. */
function expand(counts) {
  const runs = [];
  for (let i = 0; i < counts.length;) {
    let value = 0,
      unit = 1,
      code;
    do {
      code = counts.charCodeAt(i++) - 48;
      value += (code & 31) * unit;
      unit *= 32;
    } while (code & 32);
    if (code & 16) value -= unit;
    runs.push(runs.length > 2 ? value + runs.at(-2) : value);
  }
  return runs;
}

/** Map every `step`-th column to the rows at which the mask starts and stops, in units of `step`. */
function columnsOf(counts, height, step) {
  const columns = new Map();
  let end = 0;
  expand(counts).forEach((length, i) => {
    const start = end;
    end += length;
    for (let x = Math.floor(start / height); i % 2 && x * height < end; x++) {
      if (x % step !== step >> 1) continue;
      const top = Math.round(Math.max(start - x * height, 0) / step);
      const bottom = Math.round(Math.min(end - x * height, height) / step);
      if (top === bottom) continue;
      if (!columns.has(x)) columns.set(x, []);
      const rows = columns.get(x);
      if (rows.at(-1) === top) rows[rows.length - 1] = bottom;
      else rows.push(top, bottom);
    }
  });
  return new Map([...columns].map(([x, rows]) => [Math.floor(x / step), rows]));
}

/** Map each corner, numbered x * stride + y, to the corners that the boundary joins it to. */
function boundaryOf(columns, stride) {
  const joined = new Map();
  const join = (a, b) => {
    joined.set(a, [...(joined.get(a) ?? []), b]);
    joined.set(b, [...(joined.get(b) ?? []), a]);
  };
  for (const [x, rows] of columns) for (const y of rows) join(x * stride + y, (x + 1) * stride + y);
  for (const x of new Set([...columns.keys()].flatMap((x) => [x, x + 1]))) {
    // The boundary runs between two columns wherever exactly one of them is in the mask.
    const flips = [...(columns.get(x - 1) ?? []), ...(columns.get(x) ?? [])].sort((a, b) => a - b);
    for (let i = 0; i < flips.length; i += 2) {
      if (flips[i] < flips[i + 1]) join(x * stride + flips[i], x * stride + flips[i + 1]);
    }
  }
  return joined;
}

/** Return an SVG path, to be filled by the even-odd rule. With a `step` of 1 it follows the pixels exactly. */
export function outlineOf(counts, height, step) {
  const stride = height + 2;
  const joined = boundaryOf(columnsOf(counts, height, step), stride);
  if (!joined.size && step > 1) return outlineOf(counts, height, 1);
  const xOf = (corner) => Math.floor(corner / stride) * step,
    yOf = (corner) => (corner % stride) * step;
  const commands = [];
  for (const [start, ways] of joined) {
    if (!ways.length) continue;
    commands.push(`M${xOf(start)} ${yOf(start)}`);
    for (let corner = start; joined.get(corner).length;) {
      const next = joined.get(corner).pop(),
        back = joined.get(next);
      back.splice(back.indexOf(corner), 1);
      const command = xOf(next) === xOf(corner) ? `V${yOf(next)}` : `H${xOf(next)}`;
      if (commands.at(-1)[0] === command[0]) commands.pop();
      commands.push(command);
      corner = next;
    }
    commands.push("Z");
  }
  return commands.join("");
}
