// Requests to the server, the order in which they go, and what the page says about saving.

import { byId } from "../viewer/dom.js";

const RETRY_MS = 1000;
const GONE =
  "The server is not answering. Run owseg label again on this project, and this page will carry on.";
const LOCKED =
  "This page needs the server's new link. Open the link that owseg label printed, in any tab of this browser.";

const OTHER =
  "The server now has another project. Open its link, or run owseg label again on this one.";

export const address = () => new URLSearchParams(location.hash.slice(1));
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The page belongs to this project until it is loaded again. */
export const PROJECT = address().get("project");

// The token is read afresh each time, because another tab may store that of a restarted server.
const token = () => localStorage.getItem(`owseg-token-${PROJECT}`) ?? "";

/** Move the link's token into storage, so that it stays out of bookmarks and screenshots. */
export function takeToken() {
  const fields = address();
  if (!fields.has("token")) return;
  localStorage.setItem(`owseg-token-${fields.get("project")}`, fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", `#${fields}`);
}

export const fileUrl = (path, fields) =>
  `/api/${path}?${new URLSearchParams({ ...fields, project: PROJECT, token: token() })}`;

/** The server's answer to a request that it did not carry out. */
export class Refusal extends Error {
  constructor(answer, status) {
    super(answer.error);
    /** After a conflict, the photo as it now is. */
    this.photo = answer.photo;
    /** If the user must decide something first, the possible answers and the masks concerned. */
    this.question = answer.question;
    this.isFailure = ![400, 404, 409].includes(status);
  }
}

/** Why the server cannot be reached, or "". */
let trouble = "";
let unsaved = 0;
let hasFailed = false;

export const isAway = () => Boolean(trouble);

/** Send a request until the server answers it. `headers` are added to the usual ones. */
async function request(method, path, body, headers) {
  for (;;) {
    const { status, answer } = await attempt(method, path, body, headers);
    trouble = { 0: GONE, 401: LOCKED, 421: OTHER }[status] ?? "";
    showState();
    if (status >= 200 && status < 300) return answer;
    if (!trouble) throw new Refusal(answer, status);
    await pause(RETRY_MS);
  }
}

async function attempt(method, path, body, more) {
  const headers = {
    Authorization: `Bearer ${token()}`,
    "Content-Type": "application/json",
    "X-Owseg-Project": PROJECT,
    ...more,
  };
  try {
    const response = await fetch(`/api/${path}`, { method, headers, body: JSON.stringify(body) });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    const failure = { error: "The server failed. Its terminal says why." };
    return { status: response.status, answer: isJson ? await response.json() : failure };
  } catch {
    return { status: 0 };
  }
}

export const get = (path, fields = {}) => request("GET", `${path}?${new URLSearchParams(fields)}`);
export const post = (path, body) => request("POST", path, body);

let queue = Promise.resolve();
/** The user's answers to the server's questions about the work that is running. */
let answers = [];

/** Run work after all that came before it, so that a key acts on the result of the last click. */
export function inOrder(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

/** Queue work that may change the project. The page does not say "Saved" until it is done. */
export function saving(work, given = []) {
  unsaved += 1;
  showState();
  return inOrder(async () => {
    answers = given;
    try {
      return await work();
    } finally {
      unsaved -= 1;
      showState();
    }
  });
}

/** Send a change, from within `saving`. If it fails, the page says so until another succeeds. */
export async function save(method, path, body) {
  try {
    const answer = await request(method, path, body, { "X-Owseg-Answers": answers.join() });
    hasFailed = false;
    return answer;
  } catch (error) {
    hasFailed ||= error.isFailure;
    throw error;
  }
}

function showState() {
  let [state, words] = unsaved ? ["saving", "Saving…"] : ["saved", "Saved"];
  if (trouble) [state, words] = ["away", unsaved || hasFailed ? "Not saved" : "Offline"];
  else if (hasFailed && !unsaved) [state, words] = ["away", "Not saved"];
  const work = unsaved ? " Keep it open: your last edit is not saved yet." : " Your work is saved.";
  byId("saved").dataset.state = state;
  byId("connection").hidden = !trouble;
  // Screen readers announce these again whenever they are set.
  for (const [id, text] of Object.entries({
    saved: words,
    connection: trouble && trouble + work,
  })) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
