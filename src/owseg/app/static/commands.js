// Every command, with its keys. The buttons, the keyboard and the list of keys all use this one table.

import { ARROWS, byId, element, findAll, keyName } from "../viewer/dom.js";
import * as cutouts from "./cutouts.js";
import { openClasses, openExport } from "./dialogs.js";
import {
  act,
  edit,
  editAll,
  editor,
  finish,
  judge,
  select,
  stepSelection,
  suggestedIds,
  turnPhoto,
} from "./editor.js";
import { useClass } from "./label.js";
import { project } from "./project.js";
import { movePointer, showPointer, stage, useTool, zoomBy } from "./tools.js";

const DIGITS = [..."123456789"];
const KEY_WORDS = { Escape: "Esc", PageUp: "Page Up", PageDown: "Page Down" };

const queued = (action) => () => act(action);
const tool = (name, key, title) => ({ title, keys: [key], label: () => useTool(name) });
const withClass = (action) => (event) =>
  project.classes[event.key - 1] && action(project.classes[event.key - 1].id);
const everywhere = (action) => ({ label: action, photos: action, objects: action });

/** Change the selection, and bring what is then selected into view. */
const revealing = (action) =>
  queued(async () => {
    await action();
    if (editor.selected.length === 1) stage.revealShape(editor.selected[0]);
  });

const cycle = (step) =>
  queued(() => editor.selected.length === 1 && edit({ op: "cycle", id: editor.selected[0], step }));

function resizeBrush(event) {
  byId("brush-size").stepUp(event.key === "]" ? 2 : -2);
  showPointer();
}

function toggleMasks() {
  document.querySelector("[data-command=hide]").ariaPressed = stage.node.classList.toggle("bare");
}

// A command has a function for each screen on which it works. `shown` replaces `keys` in the list,
// and only a command that `repeats` runs again while its key is held.
const GROUPS = {
  Review: {
    nextObject: {
      title: "Select the next mask",
      keys: ["j"],
      repeats: true,
      label: revealing(() => stepSelection(1)),
    },
    previousObject: {
      title: "Select the previous mask",
      keys: ["k"],
      repeats: true,
      label: revealing(() => stepSelection(-1)),
    },
    selectAll: {
      title: "Select all",
      keys: ["Ctrl+a"],
      label: queued(() => select(editor.photo.objects.map(({ id }) => id))),
      objects: cutouts.selectAll,
    },
    selectNone: {
      title: "Select none",
      keys: ["Escape"],
      label: queued(() => select([])),
      objects: () => cutouts.select([]),
    },
    accept: { title: "Accept", keys: ["y"], label: revealing(() => judge("accept")) },
    reject: {
      title: "Reject or delete",
      keys: ["x", "Delete", "Backspace"],
      shown: ["X", "Delete"],
      label: revealing(() => judge("delete")),
    },
    acceptAll: {
      title: "Accept all suggestions",
      keys: ["Shift+y"],
      label: queued(() => editAll("accept", suggestedIds())),
    },
    rejectAll: {
      title: "Reject all suggestions",
      keys: ["Shift+x"],
      label: queued(() => editAll("delete", suggestedIds())),
    },
    name: {
      title: "Name with a class",
      keys: DIGITS,
      shown: ["1 to 9"],
      label: withClass(useClass),
      objects: withClass(cutouts.rename),
    },
    typeName: { title: "Type a name", keys: ["n"], label: () => byId("name").focus() },
    merge: {
      title: "Merge the selected masks",
      keys: ["m"],
      label: queued(() => editor.selected.length > 1 && editAll("merge", editor.selected)),
    },
    undo: {
      title: "Undo",
      keys: ["Ctrl+z"],
      label: queued(() => editor.photo.can_undo && edit({ op: "undo" })),
      objects: cutouts.undoRenaming,
    },
    redo: {
      title: "Redo",
      keys: ["Ctrl+Shift+z", "Ctrl+y"],
      label: queued(() => editor.photo.can_redo && edit({ op: "redo" })),
    },
  },
  Photos: {
    finish: {
      title: "Accept the suggestions and finish",
      keys: ["f"],
      label: queued(() => finish(suggestedIds())),
    },
    finishWithout: {
      title: "Finish without the suggestions",
      keys: ["Shift+f"],
      label: queued(() => finish([])),
    },
    reopen: { label: queued(() => edit({ op: "reopen" })) },
    next: { title: "Next photo", keys: [".", "PageDown"], label: () => turnPhoto("next") },
    previous: {
      title: "Previous photo",
      keys: [",", "PageUp"],
      label: () => turnPhoto("previous"),
    },
    keys: { title: "This list", keys: ["?"], ...everywhere(() => byId("keys-dialog").showModal()) },
    export: everywhere(openExport),
    classes: everywhere(openClasses),
  },
  Draw: {
    select: tool("select", "s", "Select"),
    add: tool("add", "a", "Add by a click or a box"),
    alternative: { title: "Another mask for that click", keys: ["c"], label: cycle(1) },
    lastAlternative: { title: "The mask before", keys: ["Shift+c"], label: cycle(-1) },
    grow: tool("grow", "g", "Grow by a click"),
    trim: tool("trim", "t", "Trim by a click"),
    brush: tool("brush", "b", "Brush"),
    erase: tool("erase", "e", "Erase"),
    size: { title: "Smaller or larger brush", keys: ["[", "]"], repeats: true, label: resizeBrush },
  },
  "Point without a mouse": {
    move: {
      title: "Move the pointer",
      keys: Object.keys(ARROWS),
      shown: ["Arrows"],
      repeats: true,
      label: movePointer,
    },
    nudge: {
      title: "Move it a little",
      keys: Object.keys(ARROWS).map((key) => `Shift+${key}`),
      shown: ["Shift+Arrows"],
      repeats: true,
      label: movePointer,
    },
    click: { title: "Click, or hold to drag", shown: ["Space"] },
  },
  View: {
    zoomIn: {
      title: "Zoom in",
      keys: ["+", "="],
      shown: ["+", "Wheel"],
      repeats: true,
      label: () => zoomBy(1.5),
    },
    zoomOut: { title: "Zoom out", keys: ["-"], repeats: true, label: () => zoomBy(1 / 1.5) },
    fit: { title: "Fit the photo", keys: ["0"], label: () => stage.fit() },
    pan: { title: "Pan", shown: ["Drag", "Middle button"] },
    hide: { title: "Hide or show the masks", keys: ["h"], label: toggleMasks },
  },
};

const COMMANDS = Object.assign({}, ...Object.values(GROUPS));
const keysOf = ({ keys, shown }) =>
  shown ??
  keys.map((key) => KEY_WORDS[key] ?? key.replace(/\b[a-z]$/, (letter) => letter.toUpperCase()));
const onThisScreen = (command) => command?.[document.querySelector("main:not([hidden])")?.id];

function listKeys([title, commands]) {
  const row = (command) =>
    element(
      "div",
      {},
      element("dt", {}, command.title),
      element("dd", {}, ...keysOf(command).map((key) => element("kbd", {}, key))),
    );
  const rows = Object.values(commands)
    .filter((command) => command.title)
    .map(row);
  return element("section", {}, element("h3", {}, title), element("dl", {}, ...rows));
}

export function listenForCommands() {
  byId("key-list").append(...Object.entries(GROUPS).map(listKeys));
  for (const button of findAll("[data-command]")) {
    const command = COMMANDS[button.dataset.command];
    // The second click of a double-click on Finish would land on the next photo, unseen.
    button.onclick = (event) =>
      (event.detail > 1 && /^finish/.test(button.dataset.command)) ||
      onThisScreen(command)?.(event);
    if (command.keys) button.title = `${command.title} (${keysOf(command)[0]})`;
  }
  addEventListener("keydown", (event) => {
    const name = keyName(event);
    const command = Object.values(COMMANDS).find(({ keys }) => keys?.includes(name));
    if (!onThisScreen(command) || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    if (command.repeats || !event.repeat) onThisScreen(command)(event);
  });
}
