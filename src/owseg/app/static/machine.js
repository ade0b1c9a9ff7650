// The state of the labelling screen, and every way in which it changes. Nothing else writes to it.
//
//   mode       a click on a mask                 choosing a class
//   idle       selects it                        starts naming
//   selected   selects it instead                names the selection
//   several    adds it to the selection          names the selection
//   naming     gives it the chosen class         changes the class for the next clicks
//
// While naming, `selected` holds the mask that was named last, so that the tools can mend it.

const START = {
  mode: "idle",
  tool: "select",
  selected: [],
  /** The chosen class, while naming. */
  classId: undefined,
  /** The box or stroke that is being drawn. */
  drag: null,
  isHidden: false,
};

export const state = { ...START };

const selecting = (ids) => ({
  mode: ids.length ? "selected" : "idle",
  selected: ids,
  classId: undefined,
});
const toggled = (id) =>
  state.selected.includes(id)
    ? state.selected.filter((each) => each !== id)
    : [...state.selected, id].filter(Boolean);
const remaining = (ids) => state.selected.filter((id) => ids.includes(id));

// Each event returns the fields that it changes. A mode lists only the events in which it differs.
const EVENTS = {
  openPhoto: () => START,
  /** The photo now has the masks with these ids. */
  masks: (ids) => selecting(remaining(ids)),
  /** An edit made or changed these masks. Later clicks add none to them. */
  edited: selecting,
  select: selecting,
  /** The user clicked this mask, or with no id the background. */
  pick: (id, isAdding) => selecting(isAdding ? toggled(id) : [id].filter(Boolean)),
  several: () => ({ mode: "several", tool: "select", classId: undefined }),
  tool: (tool) => ({ tool }),
  startNaming: (classId) => ({
    mode: "naming",
    tool: state.tool === "brush" ? "brush" : "add",
    selected: [],
    classId,
  }),
  drag: (drag) => ({ drag }),
  hide: () => ({ isHidden: !state.isHidden }),
  escape: () => selecting([]),
};

const MODES = {
  idle: { escape: () => ({ tool: "select" }) },
  selected: {},
  several: {
    masks: (ids) => ({ selected: remaining(ids) }),
    pick: (id) => ({ selected: toggled(id) }),
    several: () => selecting(state.selected),
    tool: (tool) => ({ ...selecting(state.selected), tool }),
  },
  naming: {
    masks: (ids) => ({ selected: remaining(ids) }),
    edited: (ids) => ({ selected: ids }),
    tool: (tool) => (tool === "select" ? { ...selecting(state.selected), tool } : { tool }),
    escape: () => ({ ...selecting([]), tool: "select" }),
  },
};

/** @param {keyof EVENTS} event */
export function send(event, ...values) {
  Object.assign(state, (MODES[state.mode][event] ?? EVENTS[event])(...values));
  dispatchEvent(new Event("statechange"));
}

/** Whether choosing a class names the selection. Otherwise it starts naming by clicks. */
export const namesSelection = () => state.mode !== "naming" && state.selected.length > 0;
