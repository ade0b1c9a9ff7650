// The dialogs that edit the classes and export the project.

import { byId, counted, element, fill } from "../viewer/dom.js";
import {
  changeClasses,
  chosenClass,
  classOf,
  icon,
  offerClasses,
  project,
  say,
  UNNAMED,
} from "./project.js";
import { request } from "./server.js";

const FORMAT_TITLES = {
  coco: "COCO, with exact masks",
  "coco-polygons": "COCO, with polygons",
  "coco-results": "COCO results list",
  cvat: "CVAT",
  "label-studio": "Label Studio",
  labelme: "LabelMe",
  yolo: "YOLO segmentation",
  "id-maps": "Id maps (PNG)",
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
  byId("class-removal").hidden = true;
  showClasses();
  byId("classes-dialog").showModal();
  say("");
}

function showClasses() {
  fill(byId("class-editor"), project.classes.map(classRow));
}

function classRow({ id, name, count }) {
  const field = (key, attributes) => {
    const input = element("input", {
      value: classOf(id)[key],
      "data-key": key + id,
      ...attributes,
    });
    input.onchange = () => {
      say("");
      return changeClasses("PATCH", `classes/${id}`, { [key]: input.value }).finally(
        () => (input.value = classOf(id)[key]),
      );
    };
    return input;
  };
  return element(
    "li",
    { class: "bar" },
    field("color", { type: "color", "aria-label": `Colour of ${name}` }),
    field("name", { class: "grow", maxlength: 100, "aria-label": `Name of ${name}` }),
    element("span", { class: "faint", title: counted(count, "object") }, count),
    element(
      "button",
      { class: "plain", "aria-label": `Delete ${name}`, onclick: () => askToRemove(id) },
      icon("no"),
    ),
  );
}

function askToRemove(id) {
  const { name, count } = classOf(id),
    form = byId("class-removal");
  byId("removal-question").textContent =
    `Delete “${name}”, which has ${counted(count, "object")}? This cannot be undone.`;
  offerClasses(byId("removal-target"), [
    UNNAMED,
    ...project.classes.filter((each) => each.id !== id),
  ]);
  form.hidden = false;
  form.onreset = () => (form.hidden = true);
  byId("removal-target").focus();
  onSubmit("class-removal", async () => {
    const into = chosenClass(byId("removal-target"));
    form.reset();
    await changeClasses("DELETE", `classes/${id}${into === null ? "" : `?into=${into}`}`);
    showClasses();
  });
}

onSubmit("class-form", async (form) => {
  await changeClasses("POST", "classes", { name: form.elements[0].value });
  form.reset();
  showClasses();
});

export function openExport() {
  const { finished, photos, formats } = project;
  const rest = finished < photos ? ` The other ${photos - finished} will be left out.` : "";
  byId("export-scope").textContent = finished
    ? `This writes ${counted(finished, "finished photo")} to a new folder in the project.${rest}`
    : "Only finished photos are exported. Finish one first.";
  if (!byId("format").length) {
    byId("format").append(
      ...formats.map((value) => element("option", { value }, FORMAT_TITLES[value] ?? value)),
    );
  }
  showExportOptions();
  byId("export-form").hidden = !finished;
  byId("export-dialog").showModal();
  say("");
}

function showExportOptions() {
  byId("share-field").hidden = byId("val-share").disabled = byId("format").value !== "yolo";
  byId("exported").replaceChildren();
}

byId("format").onchange = showExportOptions;

onSubmit("export-form", async (form) => {
  if (form.ariaBusy === "true") return;
  const share = byId("val-share").disabled ? {} : { val_share: byId("val-share").value / 100 };
  form.ariaBusy = true;
  byId("exported").replaceChildren("Writing…");
  const result = await request("POST", "export", {
    format: byId("format").value,
    ...share,
  }).finally(() => {
    form.ariaBusy = false;
    byId("exported").replaceChildren();
  });
  byId("exported").replaceChildren(
    element(
      "b",
      {},
      `Wrote ${counted(result.objects, "object")} in ${counted(result.photos, "photo")} to`,
    ),
    element("code", {}, result.path),
    ...result.warnings.map((warning) => element("p", { class: "faint" }, warning)),
  );
});
