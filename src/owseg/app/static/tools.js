// The photo on the labelling screen, and what the mouse, a finger or the keyboard's pointer does on it.

import { ARROWS, byId, element } from "../viewer/dom.js";
import { CLICK_SLACK, Stage } from "../viewer/stage.js";
import { act, edit, editAll, editor, isSuggested, objectOf, pick } from "./editor.js";
import { outlineOf } from "./outline.js";
import { chosenClass, classOf, icon, say } from "./project.js";
import { pictureUrl } from "./server.js";

/** The long side of the server's smaller picture. The full one is fetched only when zoomed past it. */
const SCREEN_SIDE = 2048;
const MOST_STROKE_POINTS = 10000;

export const stage = new Stage(byId("stage"));
const clicks = stage.overlay.appendChild(element("g"));

// The right button, or Shift, turns a tool into its opposite.
const isOpposite = (event) => event.button === 2 || event.shiftKey;
const brushRadius = () => Number(byId("brush-size").value);
const onlySelected = () => (editor.selected.length === 1 ? editor.selected[0] : undefined);
const isOnPhoto = (point) => String(stage.within(point)) === String(point);
/** With no class chosen, the field is left out, and the server guesses it. */
const newClass = () => chosenClass(byId("new-class")) ?? undefined;

export const TOOLS = {
  select: {
    title: "Select",
    hint: "Click a mask to select it. Double-click accepts it, and right-click rejects it.",
    click: (point, event) =>
      act(() => {
        const id = stage.shapeAt(point)?.id;
        return event.button === 2 && id !== undefined
          ? editAll("delete", [id])
          : pick(id, event.shiftKey);
      }),
  },
  add: { title: "Add", hint: "Click an object, or drag a box round it.", drag: dragBox },
  grow: {
    title: "Grow",
    hint: "Click a part that the selected mask lacks.",
    click: (point, event) => refine(point, !isOpposite(event)),
  },
  trim: {
    title: "Trim",
    hint: "Click a part that does not belong to the mask.",
    click: (point, event) => refine(point, isOpposite(event)),
  },
  brush: {
    title: "Brush",
    hint: "Paint on the selected mask. With none selected, this starts a new object.",
    drag: (point, event) => dragStroke(point, isOpposite(event)),
  },
  erase: {
    title: "Erase",
    hint: "Rub out a part of the selected mask.",
    drag: (point, event) => dragStroke(point, !isOpposite(event)),
  },
};

const tool = () => TOOLS[stage.node.dataset.tool];
const isPainting = () => [TOOLS.brush, TOOLS.erase].includes(tool());

export function useTool(name) {
  stage.node.dataset.tool = name;
  for (const button of byId("tools").children) button.ariaPressed = button.dataset.command === name;
  byId("size-field").hidden = !isPainting();
  byId("class-field").hidden = !["add", "brush"].includes(name);
  showPointer();
  dispatchEvent(new Event("toolchange"));
}

function refine(point, isOn) {
  if (!isOnPhoto(point)) return;
  act(() => {
    const id = onlySelected() ?? stage.shapeAt(point)?.id;
    return id === undefined
      ? say("Select one mask first.")
      : edit({ op: "refine", id, point, label: Number(isOn) });
  });
}

/** Draw a preview while dragging. It stays until `send` has saved the edit. */
function previewed(attributes, move, send) {
  const preview = stage.overlay.appendChild(element("path", attributes));
  const drag = {
    move: (point) => preview.setAttribute("d", move(point)),
    cancel: () => preview.remove(),
    end(point) {
      drag.move(point);
      act(() => send(point)).then(drag.cancel);
    },
  };
  return drag;
}

function dragBox(start, event) {
  if (event.button === 2) return null;
  const slack = CLICK_SLACK / stage.scale,
    name = newClass();
  const outline = ([x, y]) => `M${start}H${x}V${y}H${start[0]}Z`;
  return previewed({ class: "box" }, outline, (end) => {
    const isBox = end.every((value, axis) => Math.abs(value - start[axis]) >= slack);
    if (isBox) return edit({ op: "add", box: [...start, ...end], class: name });
    return isOnPhoto(start) && edit({ op: "add", point: start, class: name });
  });
}

function dragStroke(start, erase) {
  const radius = brushRadius() / stage.scale,
    points = [start, start];
  const extend = (point) => {
    // The last point follows the pointer, and is kept once it is far enough from the one before.
    const isFar =
      Math.hypot(...point.map((value, axis) => value - points.at(-2)[axis])) > radius / 4;
    points[points.length - 1] = point;
    if (isFar && points.length < MOST_STROKE_POINTS) points.push(point);
    return `M${points.join("L")}`;
  };
  const drag = previewed(
    { class: erase ? "stroke erasing" : "stroke", "stroke-width": 2 * radius },
    extend,
    () => {
      const id =
        onlySelected() ??
        (erase ? points.map((point) => stage.shapeAt(point)).find(Boolean)?.id : null);
      if (id === undefined || editor.selected.length > 1) return say("Select one mask first.");
      return edit({ op: "brush", id, points, radius, erase, class: newClass() });
    },
  );
  drag.move(start);
  return drag;
}

// The pointer is a ring that the arrow keys move. It also shows the brush's size under the mouse.
const pointer = { point: null, isKeyed: false, drag: null, repeats: 0 };

export function showPointer() {
  const ring = byId("pointer");
  ring.hidden = !pointer.point || !(pointer.isKeyed || isPainting());
  if (ring.hidden) return;
  ring.style.translate = stage
    .toScreen(pointer.point)
    .map((value) => `${value}px`)
    .join(" ");
  ring.style.setProperty("--size", `${isPainting() ? 2 * brushRadius() : 22}px`);
}

export const zoomBy = (factor) =>
  stage.zoomBy(factor, (pointer.isKeyed && pointer.point) || stage.centre);

/** Move the pointer by 10 screen pixels, or by 1 with Shift. It speeds up while the key is held. */
export function movePointer(event) {
  pointer.repeats = event.repeat ? pointer.repeats + 1 : 0;
  const length = (event.shiftKey ? 1 : Math.min(10 + pointer.repeats, 30)) / stage.scale;
  const point = (pointer.point ?? stage.centre).map(
    (value, axis) => value + length * ARROWS[event.key][axis],
  );
  Object.assign(pointer, { point: stage.within(point), isKeyed: true });
  stage.node.focus({ preventScroll: true });
  stage.reveal(pointer.point);
  stage.hover(stage.shapeAt(pointer.point)?.id);
  pointer.drag?.move(pointer.point);
  showPointer();
}

/** Space is the pointer's button: held while the arrows move it, it drags. */
stage.node.addEventListener("keydown", (event) => {
  if (event.key !== " ") return;
  event.preventDefault();
  if (event.repeat) return;
  if (!pointer.point) Object.assign(pointer, { point: stage.centre, isKeyed: true });
  else if (tool().drag) pointer.drag = tool().drag(pointer.point, event);
  else tool().click(pointer.point, event);
  showPointer();
});

function endKeyedDrag(how) {
  pointer.drag?.[how](pointer.point);
  pointer.drag = null;
}

function showPictures() {
  const { id, width, height } = editor.photo;
  const side = Math.max(width, height),
    shownSide = side * stage.scale;
  const sizes = side > SCREEN_SIDE && shownSide > SCREEN_SIDE ? ["screen", "full"] : ["screen"];
  const urls = (side ? sizes : []).map((size) => pictureUrl(`photos/${id}/image`, { size }));
  if (String(urls) !== shown.urls) stage.showPhoto([width, height], ...urls);
  shown.urls = String(urls);
}

/** What is on the stage. `outlines` maps a mask's counts to its outlines by step. */
const shown = { id: null, urls: "", outlines: new Map() };

export function showPhoto() {
  const { id, width, height, objects } = editor.photo;
  if (id !== shown.id) {
    Object.assign(shown, { id, urls: "", outlines: new Map() });
    if (pointer.isKeyed) pointer.point = null;
    // A new photo starts with a review of its suggestions, and with no mask to mend.
    useTool("select");
    stage.draw([]);
    // A file that was never readable has a size of 0.
    stage.showPhoto([width || 1, height || 1]);
    stage.fit();
  }
  showPictures();
  shown.outlines = new Map(objects.map(({ counts }) => [counts, shown.outlines.get(counts) ?? {}]));
  stage.draw(
    objects.map((object) => {
      const { name, color } = classOf(object.class),
        outlines = shown.outlines.get(object.counts);
      return {
        id: object.id,
        area: object.area,
        colour: color,
        tag: object.class === null ? "" : name,
        kind: isSuggested(object) ? "tentative" : "",
        outline: (step) => (outlines[step] ??= outlineOf(object.counts, height, step)),
      };
    }),
  );
  showSelected();
}

export function showSelected() {
  stage.select(editor.selected);
  showClicks();
}

function showClicks() {
  const dot = ([cx, cy, isOn]) =>
    element("circle", { cx, cy, r: 4.5 / stage.scale, class: isOn ? "on" : "off" });
  clicks.replaceChildren(...(objectOf(onlySelected())?.points ?? []).map(dot));
}

stage.onclick = (point, event) => tool().click?.(point, event);
stage.ondrag = (point, event) => tool().drag?.(point, event);
stage.onmove = () => {
  if (!editor.photo) return;
  byId("zoom").textContent = editor.photo.width ? `${Math.round(stage.scale * 100)}%` : "";
  showPictures();
  showClicks();
  showPointer();
};
stage.node.addEventListener("keyup", (event) => event.key === " " && endKeyedDrag("end"));
stage.node.addEventListener("blur", () => endKeyedDrag("cancel"));
stage.node.addEventListener("contextmenu", (event) => event.preventDefault());
stage.node.addEventListener(
  "dblclick",
  () => tool() === TOOLS.select && act(() => editAll("accept", editor.selected)),
);
for (const type of ["pointermove", "pointerleave"]) {
  stage.node.addEventListener(type, (event) => {
    if (pointer.drag) return;
    Object.assign(pointer, {
      point: type === "pointermove" ? stage.pointOf(event) : null,
      isKeyed: false,
    });
    showPointer();
  });
}
byId("brush-size").oninput = showPointer;
for (const [name, { title }] of Object.entries(TOOLS)) {
  byId("tools").append(
    element(
      "button",
      { class: "plain", "data-command": name },
      icon(name),
      element("span", {}, title),
    ),
  );
}
useTool("select");
