// Telling a double-click, or a key that was struck twice, from two deliberate actions.

const REPEAT_MS = 400;
const SAME_PLACE = 10;

let last = { key: "", place: [NaN, NaN], time: 0 };

/** Note a key by its name, or a click by its place in the window. Return whether it is a repeat. */
export function isRepeat(event, key = "", place = [event.clientX, event.clientY]) {
  const distance = Math.hypot(...place.map((value, axis) => value - last.place[axis]));
  const isSame = key ? key === last.key : distance < SAME_PLACE;
  const isSoon = event.timeStamp - last.time < REPEAT_MS;
  const isAgain = isSame && (isSoon || event.detail > 1);
  // A repeat does not prolong the wait, so that someone who keeps striking a key gets on.
  if (!isAgain) last = { key, place, time: event.timeStamp };
  return isAgain;
}

// The first click may remove a row, open a dialog or turn the photo. The second would then press a
// button that the user has not seen, so only those that are meant for it take repeated clicks.
addEventListener(
  "click",
  (/** @type {any} */ event) => {
    const button = event.target.closest("button, a");
    // A click that the keyboard makes has no detail.
    if (!button || !event.detail || !isRepeat(event)) return;
    if (button.closest("[data-repeats]")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
