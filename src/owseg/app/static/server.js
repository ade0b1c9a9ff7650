// Requests to the server, and what the page says about saving and about the connection.

import { byId } from "../viewer/dom.js";

const RETRY_MS = 1000;
const GONE =
  "The server is not answering. Run owseg label again on this project, and this page will carry on.";
const LOCKED =
  "This page needs the server's new link. Open the link that owseg label printed, in any tab of this browser.";

let unsaved = 0;
/** Why the server cannot be reached, or "". */
let trouble = "";

export const address = () => new URLSearchParams(location.hash.slice(1));
export const isAway = () => Boolean(trouble);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The token is read afresh each time, because another tab may have stored that of a restarted server.
const tokenKey = () => `owseg-token-${address().get("project")}`;
const token = () => localStorage.getItem(tokenKey()) ?? "";

/** Move the link's token into storage, so that it stays out of bookmarks and screenshots. */
export function takeToken() {
  const fields = address();
  if (!fields.has("token")) return;
  localStorage.setItem(tokenKey(), fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", `#${fields}`);
}

export const pictureUrl = (path, fields) =>
  `/api/${path}?${new URLSearchParams({ ...fields, token: token() })}`;

/** The server's answer to a request that it did not carry out. After a conflict, `photo` is its current state. */
export class Refusal extends Error {
  constructor({ error, photo }) {
    super(error);
    this.photo = photo;
  }
}

/** Send a request until the server answers it. */
export async function request(method, path, body) {
  for (;;) {
    const { status, answer } = await attempt(method, path, body);
    trouble = { 0: GONE, 401: LOCKED }[status] ?? "";
    showState();
    if (status >= 200 && status < 300) return answer;
    if (!trouble) throw new Refusal(answer);
    await pause(RETRY_MS);
  }
}

async function attempt(method, path, body) {
  const headers = { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  try {
    const response = await fetch(`/api/${path}`, { method, headers, body: JSON.stringify(body) });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    const answer = isJson
      ? await response.json()
      : { error: "The server failed. Its terminal says why." };
    return { status: response.status, answer };
  } catch {
    return { status: 0 };
  }
}

export const get = (path, fields = {}) => request("GET", `${path}?${new URLSearchParams(fields)}`);

/** Run work that changes the project. The page does not say "Saved" until it is done. */
export async function saving(work) {
  unsaved += 1;
  showState();
  try {
    return await work();
  } finally {
    unsaved -= 1;
    showState();
  }
}

export const save = (method, path, body) => saving(() => request(method, path, body));

function showState() {
  const [state, words] = trouble
    ? ["away", unsaved ? "Not saved" : "Offline"]
    : unsaved
      ? ["saving", "Saving…"]
      : ["saved", "Saved"];
  const work = unsaved ? " Keep it open: your last edit is not saved yet." : " Your work is saved.";
  byId("saved").dataset.state = state;
  byId("connection").hidden = !trouble;
  // Screen readers announce these again whenever they are set.
  for (const [id, text] of [
    ["saved", words],
    ["connection", trouble && trouble + work],
  ]) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
