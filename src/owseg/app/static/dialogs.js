// The dialogs that edit the classes and export the project. Both follow other tabs' changes.

import { byId, counted, element, fill } from "../viewer/dom.js";
import { change, perform } from "./actions.js";
import { refreshPhoto } from "./editor.js";
import { icon, project, say } from "./project.js";
import { fileUrl, get, inOrder, post } from "./server.js";

const FORMAT_TITLES = {
  coco: "COCO, with exact masks",
  "coco-polygons": "COCO, with polygons",
  "coco-results": "COCO results list",
  cvat: "CVAT",
  "label-studio": "Label Studio",
  labelme: "LabelMe",
  yolo: "YOLO segmentation",
  "id-maps": "Id maps (PNG)",
  davis: "DAVIS, for a video's tracks",
  mot: "MOT, for a video's tracks",
  csv: "Measurements (CSV)",
  geojson: "GeoJSON, for QGIS or QuPath",
  cutouts: "Cut-outs (PNG)",
};

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    say("");
    return action(event.target);
  };
}

export function openClasses() {
  byId("class-form").reset();
  byId("classes-dialog").showModal();
  showClasses();
  say("");
}

const changeClasses = (method, path, body) =>
  perform(async () => {
    say("");
    await change(method, path, body);
    await refreshPhoto();
  });

/** The row of each class. Rows are kept, so that a redraw spares what is being typed or picked. */
const rows = new Map();

function showClasses() {
  const list = byId("class-editor");
  const wanted = project.classes.map(({ id, name, color, count }) => {
    if (!rows.has(id)) rows.set(id, classRow(id));
    const [colour, text, tally, cross] = rows.get(id).children;
    // A field shows its default value until the user changes it.
    [colour.defaultValue, text.defaultValue, tally.textContent] = [color, name, count];
    colour.ariaLabel = `Colour of ${name}`;
    text.ariaLabel = `Name of ${name}`;
    cross.ariaLabel = `Delete ${name}`;
    return rows.get(id);
  });
  const isSame = wanted.length === list.children.length;
  if (!isSame || wanted.some((row, i) => row !== list.children[i])) fill(list, wanted);
}

function classRow(id) {
  const field = (key, attributes) => {
    const input = element("input", attributes);
    input.onchange = async () => {
      const { value } = input;
      await changeClasses("PATCH", `classes/${id}`, { [key]: value });
      // Meanwhile the user may have typed on, in either field. That edit resets the row in turn.
      const isEdited = (each) => each.value !== (each === input ? value : each.defaultValue);
      if (![...row.querySelectorAll("input")].some(isEdited)) row.reset();
    };
    return input;
  };
  const onclick = () => changeClasses("DELETE", `classes/${id}`);
  const row = element(
    "form",
    { class: "bar", autocomplete: "off", onsubmit: (event) => event.preventDefault() },
    field("color", { type: "color" }),
    field("name", { class: "grow", maxlength: 100 }),
    element("span", { class: "faint", title: "Objects" }),
    element("button", { class: "plain", type: "button", onclick }, icon("no")),
  );
  // Closing the dialog takes the focus from a field, which would save what was typed in it.
  row.addEventListener("keydown", (event) => event.key === "Escape" && row.reset());
  return row;
}

onSubmit("class-form", (form) => {
  changeClasses("POST", "classes", { name: form.elements[0].value });
  form.reset();
});

export function openExport() {
  if (!byId("format").length) {
    const option = (value) => element("option", { value }, FORMAT_TITLES[value] ?? value);
    byId("format").append(...project.formats.map(option));
  }
  showExport();
  byId("export-dialog").showModal();
  say("");
  return listExports();
}

function showExport() {
  const { finished, photos } = project;
  const rest = finished < photos ? ` The other ${photos - finished} will be left out.` : "";
  byId("export-scope").textContent = finished
    ? `This writes ${counted(finished, "finished photo")} to a new folder in the project.${rest}`
    : "Only finished photos are exported. Finish one first.";
  byId("export-form").hidden = !finished;
  byId("share-field").hidden = byId("val-share").disabled = byId("format").value !== "yolo";
}

async function listExports() {
  const row = ({ name, path }) => {
    const link = { href: fileUrl(`exports/${name}.zip`), download: `${project.name}-${name}.zip` };
    const words = element("a", { ...link, "aria-label": `Download ${name}` }, "Download");
    return element("li", { class: "bar" }, element("code", { class: "grow" }, path), words);
  };
  byId("exports").replaceChildren(...(await get("exports")).exports.map(row));
}

byId("format").onchange = showExport;

onSubmit("export-form", async (form) => {
  if (form.ariaBusy === "true") return;
  const share = byId("val-share").disabled ? {} : { val_share: byId("val-share").value / 100 };
  const body = { format: byId("format").value, key: crypto.randomUUID(), ...share };
  form.ariaBusy = true;
  byId("exported").replaceChildren("Writing…");
  let result = { writing: true, objects: 0, photos: 0, warnings: [] };
  try {
    await inOrder(() => {}); // The edits that are still on their way belong in the export.
    while (result.writing) result = await post("export", body);
    await listExports();
  } finally {
    form.ariaBusy = false;
    byId("exported").replaceChildren();
  }
  const { objects, photos, warnings } = result;
  byId("exported").replaceChildren(
    element("b", {}, `Wrote ${counted(objects, "object")} in ${counted(photos, "photo")}.`),
    ...warnings.map((warning) => element("p", { class: "faint" }, warning)),
  );
});

addEventListener("projectchange", () => {
  if (byId("classes-dialog").open) showClasses();
  if (byId("export-dialog").open) showExport();
});
