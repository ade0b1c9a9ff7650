// What each tool does with a click or a drag. The server decides which mask an edit concerns.

import { edit, editAll } from "./editor.js";
import { send, state } from "./machine.js";
import { say } from "./project.js";

// Each function takes a gesture:
//   points, point   the path that the pointer took, and its start, in the photo's pixels
//   maskId          the smallest mask under its start, if any
//   radius          that of the brush
//   isRight, isShift, isRepeat
// Where no class is chosen the field is left out, and the server guesses one.

const reject = ({ maskId }) => maskId && editAll("delete", [maskId]);
/** The right button, or Shift, turns a tool into its opposite. */
const isOpposite = ({ isRight, isShift }) => isRight || isShift;

function select(gesture) {
  const { maskId, isRight, isShift, isRepeat } = gesture;
  if (isRight) return isRepeat || reject(gesture);
  if (!isRepeat) return send("pick", maskId, isShift);
  return state.selected.includes(maskId) && !isShift && editAll("accept", [maskId]);
}

function add(gesture) {
  if (gesture.isRight) return reject(gesture);
  return edit({ op: "add", point: gesture.point, class: state.classId });
}

function addBox({ points }) {
  const box = [...points[0], ...points.at(-1)];
  return edit({ op: "add", box, ids: state.selected, class: state.classId });
}

const refine = (grows) => (gesture) => {
  const label = Number(grows !== isOpposite(gesture));
  return edit({ op: "refine", ids: state.selected, point: gesture.point, label });
};

const paint = (erases) => (gesture) => {
  const { points, radius } = gesture;
  const erase = erases !== isOpposite(gesture);
  return edit({ op: "brush", ids: state.selected, points, radius, erase, class: state.classId });
};

/** `draws` is how a drag is shown. A tool without it leaves drags to pan the photo. */
export const TOOLS = {
  select: {
    title: "Select",
    hint: "Click a mask to select it, or a class to name masks. Double-click accepts, right-click rejects.",
    click: select,
    takesRepeats: true,
  },
  add: {
    title: "Add",
    hint: "Click an object, or drag a box round it.",
    draws: "box",
    click: add,
    drag: addBox,
  },
  grow: { title: "Grow", hint: "Click a part that the selected mask lacks.", click: refine(true) },
  trim: { title: "Trim", hint: "Click a part that is not the object's.", click: refine(false) },
  brush: {
    title: "Brush",
    hint: "Paint on the selected mask. With none selected, this starts a new object.",
    draws: "stroke",
    click: paint(false),
    drag: paint(false),
  },
  erase: {
    title: "Erase",
    hint: "Rub out a part of a mask.",
    draws: "stroke",
    click: paint(true),
    drag: paint(true),
  },
  split: {
    title: "Split",
    hint: "Draw a line right across a mask to make two of it.",
    draws: "line",
    click: () => say("Drag a line right across the mask."),
    drag: ({ points }) => edit({ op: "split", ids: state.selected, points }),
  },
};
