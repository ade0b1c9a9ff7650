// A photo with masks on it, for the viewer and the labelling app. Points are [x, y] in the photo's pixels.

import { clamp, element } from "./dom.js";

const LARGEST_SCALE = 32;
/** A press that moves fewer screen pixels than this is a click. */
export const clickSlack = (event) => (event.pointerType === "touch" ? 10 : 5);
/** Turns of the wheel that follow each other within this time are one gesture. */
const WHEEL_PAUSE_MS = 200;
/** A mask that is smaller on the screen shows its name only while it is picked. */
const SMALLEST_TAGGED = 48;

const covers = (path, [x, y]) =>
  path.isPointInFill(Object.assign(path.ownerSVGElement.createSVGPoint(), { x, y }));

/** Return the x at which a path reaches the top of its box. For a slanted mask that is far from the middle. */
function peakOf(path) {
  const { x, y, width, height } = path.getBBox();
  const probes = Array.from({ length: 15 }, (_, i) => x + ((i + 0.5) / 15) * width);
  const inside = probes.filter((each) => covers(path, [each, y + height / 20]));
  return inside[Math.floor(inside.length / 2)] ?? x + width / 2;
}

export class Stage {
  /** Screen pixels for each pixel of the photo. */
  scale = 1;
  /** While this is set, every drag pans. */
  isPanning = false;
  /** @type {(point: number[], event: PointerEvent) => void} */
  onclick = () => {};
  /** @type {(shape?: any) => void} */
  onhover = () => {};
  onmove = () => {};
  /**
   * May return {move(point), end(point), cancel()} to take a drag, which otherwise pans.
   * @type {(point: number[], event: PointerEvent) => any}
   */
  ondrag = () => null;

  #size = [1, 1];
  #offset = [0, 0];
  #isFitted = true;
  #margin;
  #drawn = new Map();
  #selected = [];
  #hovered;
  #pointers = new Map();
  #press = null;
  #wheel = { time: -Infinity, pans: false };
  #photos = element("g");
  #masks = element("g", { class: "masks" });
  #tags = element("div", { class: "tags", "aria-hidden": true });

  /** Draw in `node`. A thumbnail does not zoom, and leaves the wheel and touches to the page. */
  constructor(node, { isThumbnail = false } = {}) {
    this.node = node;
    /** A layer above the masks, for the caller's own marks. */
    this.overlay = element("g", { class: "overlay" });
    this.frame = element("g", {}, this.#photos, this.#masks, this.overlay);
    this.#margin = isThumbnail ? 0 : 24;
    node.classList.add("stage");
    node.prepend(element("svg", { "aria-hidden": true }, this.frame), this.#tags);
    node.addEventListener(
      "pointermove",
      (event) => this.#press || this.hover(this.shapeAt(this.pointOf(event))?.id),
    );
    node.addEventListener("pointerleave", () => this.hover());
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.panBy(0, 0))).observe(node);
    if (!isThumbnail) this.#listenForGestures();
  }

  /** Show pictures of one photo, each stretched to `size`. A later one covers the others once it has loaded. */
  showPhoto(size, ...hrefs) {
    const [width, height] = (this.#size = size);
    const shown = new Map(
      [...this.#photos.children].map((image) => [image.getAttribute("href"), image]),
    );
    const picture = (href) =>
      shown.get(href) ?? element("image", { href, width, height, preserveAspectRatio: "none" });
    this.#photos.replaceChildren(...hrefs.map(picture));
  }

  /**
   * Draw shapes: {id, area, colour, outline, tag?, kind?}. `outline(step)` returns an SVG path, which
   * may leave out detail that is finer than `step` pixels. `kind` is a CSS class.
   */
  draw(shapes) {
    // Small masks go on top, where the pointer can reach them.
    const entries = shapes
      .toSorted((a, b) => b.area - a.area)
      .map((shape) => {
        const paths = [element("path", { class: "casing" }), element("path")];
        const group = element(
          "g",
          { class: `mask ${shape.kind ?? ""}`, colour: shape.colour },
          ...paths,
        );
        const tag =
          shape.tag &&
          element("span", { class: shape.kind ?? "", colour: shape.colour }, shape.tag);
        return [shape.id, { shape, paths, group, tag }];
      });
    this.#drawn = new Map(entries);
    this.#masks.replaceChildren(...entries.map(([, each]) => each.group));
    this.#tags.replaceChildren(...entries.map(([, each]) => each.tag).filter(Boolean));
    this.#render();
    this.select(this.#selected);
  }

  select(ids) {
    this.#selected = ids;
    for (const [id, { group }] of this.#drawn) {
      group.classList.toggle("selected", ids.includes(id));
      group.classList.toggle("hovered", id === this.#hovered);
    }
    this.#placeTags();
  }

  hover(id) {
    if (id === this.#hovered) return;
    this.#hovered = id;
    this.select(this.#selected);
    this.onhover(this.#drawn.get(id)?.shape);
  }

  /** Return the smallest shape that covers a point. */
  shapeAt(point) {
    return [...this.#drawn.values()].findLast(({ paths }) => covers(paths[1], point))?.shape;
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.node.getBoundingClientRect();
    return this.#toPhoto([clientX - left, clientY - top]);
  }

  toScreen(point) {
    return point.map((value, axis) => value * this.scale + this.#offset[axis]);
  }

  /** Return the point of the photo that is nearest to `point`. */
  within(point) {
    return point.map((value, axis) => clamp(value, 0, this.#size[axis]));
  }

  get centre() {
    return this.#toPhoto(this.#room.map((side) => side / 2));
  }

  fit() {
    this.zoomBy(0);
  }

  /** Zoom, and keep `point` where it is on the screen. */
  zoomBy(factor, point = this.centre) {
    const fitting = Math.min(
      ...this.#room.map((side, axis) => Math.max(side - this.#margin, 1) / this.#size[axis]),
    );
    const place = this.toScreen(point);
    this.scale = clamp(this.scale * factor, fitting, Math.max(fitting, LARGEST_SCALE));
    this.#isFitted = this.scale === fitting;
    this.#offset = place.map((value, axis) => value - point[axis] * this.scale);
    this.panBy(0, 0);
  }

  /** Move the photo by screen pixels. When zoomed, its edge can reach the middle of the stage. */
  panBy(...shift) {
    this.#offset = this.#room.map((room, axis) => {
      const length = this.#size[axis] * this.scale;
      return this.#isFitted
        ? (room - length) / 2
        : clamp(this.#offset[axis] + shift[axis], room / 2 - length, room / 2);
    });
    this.#render();
    this.#placeTags();
    this.onmove();
  }

  /** Pan just far enough to have a point well inside the stage. */
  reveal(point) {
    const shift = this.toScreen(point).map(
      (value, axis) => clamp(value, 60, this.#room[axis] - 60) - value,
    );
    if (shift.some(Boolean)) this.panBy(...shift);
  }

  revealShape(id) {
    const { x, y, width, height } = this.#drawn.get(id).paths[1].getBBox();
    this.reveal([x + width / 2, y + height / 2]);
  }

  get #room() {
    return [this.node.clientWidth, this.node.clientHeight];
  }

  #toPhoto(place) {
    return place.map((value, axis) => (value - this.#offset[axis]) / this.scale);
  }

  #render() {
    this.frame.setAttribute("transform", `translate(${this.#offset}) scale(${this.scale})`);
    this.node.classList.toggle("magnified", this.scale > 6);
    const step = 2 ** clamp(Math.floor(-Math.log2(this.scale)), 0, 5);
    for (const each of this.#drawn.values()) {
      const outline = each.shape.outline(step);
      if (outline !== each.outline) each.paths.forEach((path) => path.setAttribute("d", outline));
      each.outline = outline;
    }
  }

  /** Put each name at the top of its mask, unless it would cover another. Picked masks go first. */
  #placeTags() {
    const isPicked = ({ shape }) => shape.id === this.#hovered || this.#selected.includes(shape.id);
    const tagged = [...this.#drawn.values()]
      .filter(({ tag }) => tag)
      .sort((a, b) => Number(isPicked(b)) - Number(isPicked(a)));
    // All measuring comes before any change, so that the browser lays the page out only once.
    const measured = tagged.map((each) => [each, each.paths[1].getBBox(), each.tag.offsetWidth]);
    for (const each of tagged) each.peak ||= peakOf(each.paths[1]);
    const taken = [];
    for (const [each, box, width] of measured) {
      const [x, top] = this.toScreen([each.peak, box.y]);
      const y = top > -10 ? Math.max(top, 20) : top;
      const isLarge = Math.max(box.width, box.height) * this.scale >= SMALLEST_TAGGED;
      const isFree = taken.every(
        (other) => Math.abs(other.x - x) > (other.width + width) / 2 || Math.abs(other.y - y) > 18,
      );
      const isShown = isFree && (isLarge || isPicked(each));
      if (isShown) taken.push({ x, y, width });
      Object.assign(each.tag.style, {
        translate: `${x - width / 2}px ${y}px`,
        visibility: isShown ? "" : "hidden",
      });
    }
  }

  #listenForGestures() {
    const { node } = this;
    node.classList.add("zoomable");
    node.addEventListener("pointerdown", (event) => this.#pressed(event));
    node.addEventListener("pointermove", (event) => this.#moved(event));
    node.addEventListener("pointerup", (event) => this.#released(event));
    node.addEventListener("pointercancel", (event) => this.#released(event));
    node.addEventListener("wheel", (event) => this.#wheeled(event), { passive: false });
  }

  /** A mouse's wheel and a pinch zoom, and two fingers on a touchpad pan. */
  #wheeled(event) {
    event.preventDefault();
    const { deltaX, deltaY, deltaMode, ctrlKey, timeStamp } = event;
    // Browsers do not say which device it is, but only a touchpad starts gently or sideways.
    if (timeStamp - this.#wheel.time > WHEEL_PAUSE_MS)
      this.#wheel.pans = !deltaMode && (deltaX !== 0 || Math.abs(deltaY) < 4);
    this.#wheel.time = timeStamp;
    // A pinch on a touchpad arrives as small turns of the wheel with Ctrl held.
    const turn = deltaY * (deltaMode ? 30 : 1) * (ctrlKey ? 5 : 1);
    if (this.#wheel.pans && !ctrlKey) this.panBy(-deltaX, -deltaY);
    else this.zoomBy(Math.exp(-clamp(turn, -200, 200) / 400), this.pointOf(event));
  }

  #pressed(event) {
    this.node.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    this.#press?.drag?.cancel();
    const isPanning = this.isPanning || this.#pointers.size > 1 || event.button === 1;
    this.#press = {
      start: event,
      hasMoved: isPanning,
      drag: isPanning ? null : this.ondrag(this.pointOf(event), event),
    };
  }

  #moved(event) {
    const last = this.#pointers.get(event.pointerId),
      press = this.#press;
    if (!last) return;
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    press.hasMoved ||= distance(event, press.start) >= clickSlack(event);
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find((each) => each !== event);
    if (press.drag) press.drag.move(this.pointOf(event));
    else if (press.hasMoved) {
      if (other)
        this.zoomBy(
          (distance(event, other) + 1) / (distance(last, other) + 1),
          this.pointOf(other),
        );
      const share = other ? 0.5 : 1;
      this.panBy(share * (event.clientX - last.clientX), share * (event.clientY - last.clientY));
    }
  }

  #released(event) {
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size) return;
    const { drag, hasMoved } = this.#press;
    this.#press = null;
    if (event.type === "pointercancel") drag?.cancel();
    else if (drag) drag.end(this.pointOf(event));
    else if (!hasMoved) this.onclick(this.pointOf(event), event);
  }
}
