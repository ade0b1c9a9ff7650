// Turns what a mouse, a finger or the keyboard's pointer does on the photo into gestures for tools.

import { ARROWS, byId, element } from "../viewer/dom.js";
import { clickSlack } from "../viewer/stage.js";
import { stage } from "./canvas.js";
import { act } from "./editor.js";
import { send, state } from "./machine.js";
import { isRepeat } from "./repeats.js";
import { TOOLS } from "./tools.js";

const MOST_STROKE_POINTS = 10000;

const brushRadius = () => Number(byId("brush-size").value);
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** Hand a click or a drag to the tool. A click beside the photo can only select nothing. */
function use(how, points, event) {
  const [point] = points;
  const [x, y] = stage.toScreen(point);
  const { left, top } = stage.node.getBoundingClientRect();
  const gesture = {
    points,
    point,
    // This is the mask that the user saw there, whatever the edits before this one bring.
    maskId: stage.shapeAt(point)?.id,
    radius: brushRadius() / stage.scale,
    isRight: event.button === 2,
    isShift: event.shiftKey,
    isRepeat: how === "click" && isRepeat(event, "", [left + x, top + y]),
  };
  const isBeside = how === "click" && distance(stage.within(point), point) > 0;
  return act(() => {
    const tool = TOOLS[state.tool];
    return (tool.takesRepeats || !(gesture.isRepeat || isBeside)) && tool[how]?.(gesture);
  });
}

/** Follow a drag, with a preview that stays until its edit is saved. Return null to let it pan. */
function startDrag(start, event) {
  const { draws } = TOOLS[state.tool];
  if (!draws || (draws === "box" && event.button === 2)) return null;
  const radius = (draws === "stroke" ? brushRadius() : 1) / stage.scale;
  const slack = clickSlack(event) / stage.scale;
  const points = [start, start];
  const preview = element("path", { class: `${draws} ${state.tool}`, "stroke-width": 2 * radius });
  const drag = {
    preview,
    move(point) {
      // The last point follows the pointer, and is kept once it is far enough from the one before.
      const isFar = draws !== "box" && distance(point, points.at(-2)) > radius / 4;
      points[points.length - 1] = point;
      if (isFar && points.length < MOST_STROKE_POINTS) points.push(point);
      const box = `M${start}H${point[0]}V${point[1]}H${start[0]}Z`;
      preview.setAttribute("d", draws === "box" ? box : `M${points.join("L")}`);
    },
    cancel: () => state.drag === drag && send("drag", null),
    async end(point) {
      if (state.drag !== drag) return;
      drag.move(point);
      const isClick =
        draws === "box"
          ? point.some((value, axis) => Math.abs(value - start[axis]) < slack)
          : points.every((each) => distance(each, start) < slack);
      const kept = stage.overlay.appendChild(preview.cloneNode());
      send("drag", null);
      await use(isClick ? "click" : "drag", points, event);
      kept.remove();
    },
  };
  drag.move(start);
  send("drag", drag);
  return drag;
}

// The pointer is a ring that the arrow keys move. It also shows the brush's size under the mouse.
const pointer = { point: null, isKeyed: false, repeats: 0 };

export function showPointer() {
  const ring = byId("pointer");
  const isPainting = TOOLS[state.tool].draws === "stroke";
  ring.hidden = !pointer.point || !(pointer.isKeyed || isPainting);
  if (ring.hidden) return;
  const [x, y] = stage.toScreen(pointer.point);
  ring.style.translate = `${x}px ${y}px`;
  ring.style.setProperty("--size", `${isPainting ? 2 * brushRadius() : 22}px`);
}

export const zoomBy = (factor) =>
  stage.zoomBy(factor, pointer.isKeyed ? pointer.point : stage.centre);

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
  state.drag?.move(pointer.point);
  showPointer();
}

// With the mouse over the photo, Space makes a drag pan. Otherwise it is the ring's button.
addEventListener("keydown", (event) => {
  if (event.key !== " " || document.querySelector("dialog[open], input:focus:not([type=range])"))
    return;
  if (pointer.point && !pointer.isKeyed) stage.isPanning = true;
  else if (event.target !== stage.node) return;
  event.preventDefault();
  if (event.repeat || stage.isPanning) return;
  if (!pointer.point) Object.assign(pointer, { point: stage.centre, isKeyed: true });
  else if (!startDrag(pointer.point, event)) use("click", [pointer.point], event);
  showPointer();
});
addEventListener("keyup", (event) => {
  if (event.key !== " ") return;
  if (pointer.isKeyed) state.drag?.end(pointer.point);
  stage.isPanning = false;
});
stage.node.addEventListener("blur", () => state.drag?.cancel());
addEventListener("blur", () => (stage.isPanning = false));

stage.onclick = (point, event) => use("click", [point], event);
stage.ondrag = startDrag;
stage.node.addEventListener("contextmenu", (event) => event.preventDefault());
for (const type of ["pointermove", "pointerleave"]) {
  stage.node.addEventListener(type, (event) => {
    if (pointer.isKeyed && state.drag) return;
    const point = type === "pointermove" ? stage.pointOf(event) : null;
    Object.assign(pointer, { point, isKeyed: false });
    showPointer();
  });
}

const previews = stage.overlay.appendChild(element("g"));
addEventListener("statechange", () => {
  previews.replaceChildren(state.drag?.preview ?? "");
  showPointer();
});
addEventListener("viewchange", () => {
  if (pointer.isKeyed) pointer.point = stage.within(pointer.point);
  showPointer();
});
byId("brush-size").oninput = showPointer;
