// Every command, with its keys. The buttons, the keyboard and the list of keys all use this table.

import { ARROWS, byId, element, findAll, keyName } from "../viewer/dom.js";
import { stage } from "./canvas.js";
import * as cutouts from "./cutouts.js";
import { openClasses, openExport } from "./dialogs.js";
import { act, allIds, chooseClass, edit, editAll, finish, judge, leave } from "./editor.js";
import {
  keepLabels,
  select,
  stepHistory,
  stepSelection,
  suggestedIds,
  turnPhoto,
} from "./editor.js";
import { send, state } from "./machine.js";
import { movePointer, showPointer, zoomBy } from "./pointer.js";
import { project } from "./project.js";
import { isRepeat } from "./repeats.js";
import { inOrder } from "./server.js";

const KEY_WORDS = { Escape: "Esc", PageUp: "Page Up", PageDown: "Page Down" };

const sending = (event, value) => () => inOrder(() => send(event, value));
const queued = (work) => (event) => act(() => work(event));
const onSelection = (op) => queued(() => state.selected.length > 1 && editAll(op, state.selected));
const classAt = (event) => project.classes[Number(keyName(event)) - 1]?.id;
const everywhere = (action) => ({ label: action, photos: action, objects: action });

/** Change the selection, and bring the mask that was selected last into view. */
const revealing = (work) =>
  queued(async (event) => {
    await work(event);
    if (state.selected.length) stage.revealShape(state.selected.at(-1));
  });
const stepping = (step, isAdding) => ({
  repeats: true,
  label: revealing(() => stepSelection(step, isAdding)),
});
const cycle = (step) =>
  queued(() => state.selected.length === 1 && edit({ op: "cycle", id: state.selected[0], step }));
const travelling = (way) => ({
  repeats: true,
  label: (event) => act(() => stepHistory(way, event.repeat), { isForAnyPhoto: !event.repeat }),
  objects: () => cutouts.stepHistory(way),
});
const setting = (to) => ({ once: true, label: queued(() => leave({ op: "set", state: to })) });
const tool = (name) => ({ label: sending("tool", name) });

function resizeBrush(event) {
  byId("brush-size").stepUp(keyName(event) === "]" ? 2 : -2);
  showPointer();
}

// A command is its title, its keys, and a function for each screen on which it works.
//   shown     replaces the keys in the list
//   repeats   it runs again while its key is held
//   once      it brings up the next mask or photo, so a key that is struck twice counts once
//   midDrag   it also works while a box or a stroke is being drawn
// prettier-ignore
const GROUPS = {
  Select: {
    nextObject: ["The next mask", "j", stepping(1)],
    previousObject: ["The previous mask", "k", stepping(-1)],
    nextToo: ["The next mask too", "Shift+j", stepping(1, true)],
    previousToo: ["The previous mask too", "Shift+k", stepping(-1, true)],
    several: ["Several, click by click", "v", { label: sending("several") }],
    selectAll: ["All", "Ctrl+a",
      { label: queued(() => select(allIds())), objects: cutouts.selectAll }],
    escape: ["Cancel, or select none", "Escape", { midDrag: true, objects: () => cutouts.select([]),
      label: () => (state.drag ? state.drag.cancel() : sending("escape")()) }],
  },
  Review: {
    accept: ["Accept", "y", { once: true, label: revealing(() => judge("accept")) }],
    reject: ["Reject or delete", "x Delete Backspace", { once: true, shown: ["X", "Delete"],
      label: revealing(() => judge("delete")), objects: cutouts.remove }],
    acceptAll: ["Accept all suggestions", "Shift+y",
      { label: queued(() => editAll("accept", suggestedIds())) }],
    rejectAll: ["Reject all suggestions", "Shift+x",
      { label: queued(() => editAll("delete", suggestedIds())) }],
    suggest: ["Suggest again", "r", { label: queued(() => edit({ op: "suggest" })) }],
    name: ["Choose a class", "1 2 3 4 5 6 7 8 9", { shown: ["1 to 9"],
      label: queued((event) => classAt(event) && chooseClass(classAt(event))),
      objects: (event) => classAt(event) && cutouts.rename({ class: classAt(event) }) }],
    typeName: ["Type a name", "n",
      { label: () => byId("name").focus(), objects: () => byId("rename-to").focus() }],
    undo: ["Undo", "Ctrl+z", travelling("undo")],
    redo: ["Redo", "Ctrl+Shift+z Ctrl+y", travelling("redo")],
  },
  Photos: {
    finish: ["Accept the suggestions and finish", "f",
      { once: true, label: queued(() => finish(suggestedIds())) }],
    finishWithout: ["Finish without the suggestions", "Shift+f",
      { once: true, label: queued(() => finish([])) }],
    skip: ["Skip this photo", "q", setting("skipped")],
    remove: ["Remove it from the project", "Shift+q", setting("removed")],
    reopen: ["", "", { label: queued(() => edit({ op: "set", state: "todo" })) }],
    keepLabels: ["", "", { label: queued(keepLabels) }],
    next: ["Next photo", ". PageDown", { label: () => turnPhoto("next") }],
    previous: ["Previous photo", ", PageUp", { label: () => turnPhoto("previous") }],
    keys: ["This list", "?", everywhere(() => byId("keys-dialog").showModal())],
    export: ["", "", everywhere(openExport)],
    classes: ["", "", everywhere(openClasses)],
  },
  Draw: {
    select: ["Select", "s", tool("select")],
    add: ["Add by a click or a box", "a", tool("add")],
    alternative: ["Another mask for that click", "c", { label: cycle(1) }],
    lastAlternative: ["The mask before", "Shift+c", { label: cycle(-1) }],
    grow: ["Grow by a click", "g", tool("grow")],
    trim: ["Trim by a click", "t", tool("trim")],
    brush: ["Brush", "b", tool("brush")],
    erase: ["Erase", "e", tool("erase")],
    size: ["Smaller or larger brush", "[ ]", { repeats: true, label: resizeBrush }],
    split: ["Split by a stroke", "d", tool("split")],
    merge: ["Merge the selected masks", "m", { label: onSelection("merge") }],
    subtract: ["Take the last selected out of the others", "o", { label: onSelection("subtract") }],
  },
  "Point without a mouse": {
    move: ["Move the pointer", Object.keys(ARROWS).join(" "),
      { shown: ["Arrows"], repeats: true, midDrag: true, label: movePointer }],
    nudge: ["Move it a little", Object.keys(ARROWS).map((key) => `Shift+${key}`).join(" "),
      { shown: ["Shift+Arrows"], repeats: true, midDrag: true, label: movePointer }],
    click: ["Click, or hold to drag", "", { shown: ["Space"] }],
    shiftClick: ["Select one more", "", { shown: ["Shift+Space"] }],
  },
  View: {
    zoomIn: ["Zoom in", "+ =",
      { shown: ["+", "Wheel"], repeats: true, midDrag: true, label: () => zoomBy(1.5) }],
    zoomOut: ["Zoom out", "-", { repeats: true, midDrag: true, label: () => zoomBy(1 / 1.5) }],
    fit: ["Fit the photo", "0", { label: () => stage.fit() }],
    pan: ["Pan", "", { shown: ["Space+Drag", "Two fingers"] }],
    hide: ["Hide or show the masks", "h", { label: sending("hide") }],
  },
};

const inWords = (key) => KEY_WORDS[key] ?? key.replace(/\b[a-z]$/, (each) => each.toUpperCase());
const COMMANDS = Object.entries(GROUPS).flatMap(([group, commands]) =>
  Object.entries(commands).map(([name, [title, listed, more]]) => {
    const keys = listed.split(" ").filter(Boolean);
    return { group, name, title, keys, shown: keys.map(inWords), ...more };
  }),
);
const onThisScreen = (command) => command?.[document.querySelector("main:not([hidden])")?.id];

async function run(command, event) {
  if (state.drag && !command.midDrag) return;
  // A slow answer must not let presses pile up, to act on what the user has not yet seen.
  if (command.isRunning && (command.once || event.repeat)) return;
  command.isRunning = true;
  try {
    await onThisScreen(command)?.(event);
  } finally {
    command.isRunning = false;
  }
}

function listKeys(group) {
  const row = ({ title, shown }) => {
    const keys = shown.map((key) => element("kbd", {}, key));
    return element("div", {}, element("dt", {}, title), element("dd", {}, ...keys));
  };
  const rows = COMMANDS.filter((each) => each.group === group && each.title).map(row);
  return element("section", {}, element("h3", {}, group), element("dl", {}, ...rows));
}

export function listenForCommands() {
  byId("key-list").append(...Object.keys(GROUPS).map(listKeys));
  for (const button of findAll("[data-command]")) {
    const command = COMMANDS.find(({ name }) => name === button.dataset.command);
    button.onclick = (event) => run(command, event);
    if (command.title) button.title = `${command.title} (${command.shown[0]})`;
  }
  addEventListener("keydown", (event) => {
    const name = keyName(event);
    const command = COMMANDS.find(({ keys }) => keys.includes(name));
    // A held Enter would press a button, and then whichever takes its place.
    if (event.repeat && name === "Enter") event.preventDefault();
    const isTwice = event.key !== " " && isRepeat(event, event.code);
    if (isTwice && name === "Enter") event.preventDefault();
    if (!onThisScreen(command) || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    if (event.repeat ? command.repeats : !(isTwice && command.once)) run(command, event);
  });
}
