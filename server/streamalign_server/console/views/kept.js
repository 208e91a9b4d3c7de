// One kept prediction in the Line view: its tile, and the picture in which it is corrected.
import { element } from "../lib/dom.js";
import { moment, percent, quoted } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { button, form, labelInput } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { regionBox } from "../parts/heat.js";
import { report } from "../parts/notices.js";
import { heldFile, heldPicture, imageOf } from "../parts/pictures.js";
import { labelHeld, otherLabels } from "./feedback.js";
import { marking } from "./marking.js";
import { showPicture } from "./viewer.js";

function outcome(model, { verdict, label, sure_label }) {
  if (!model.info.inspection) return sure_label ? [sure_label, "plain"] : [`Perhaps ${label}`, "warn"];
  return { pass: ["Pass", "good"], reject: [`Reject: ${label}`, "bad"] }[verdict] ?? ["No verdict", "muted"];
}

function facts(model, kept, afterwards, close) {
  const { id, time, version, given_label, defect_score, confidence } = kept,
    [text, tone] = outcome(model, kept);
  function erase() {
    async function work() {
      report(await model.change("samples/erase", { json: { sample_ids: [id] } }), "Erased the picture.");
      close();
      await afterwards();
    }
    ask(
      { title: "Erase this picture?", verb: "Erase", isDangerous: true, work },
      element("p", "It leaves the record, and the model forgets it if it was taught. This cannot be undone."),
    );
  }
  const score = defect_score == null ? percent(confidence) : `score ${defect_score.toFixed(2)}`;
  return [
    element(
      "div.row.spread",
      element(`h3.label.${tone}`, text),
      model.may("admin") && button("button.small.risky", "Erase", erase),
    ),
    element("p.muted", `${moment(time)} · version ${version} · ${score}`),
    given_label != null && element("p", `Taught as ${quoted(given_label)}.`),
  ];
}

/** What `marking` is for an inspection. */
const labeling =
  (model, { answer, label, save, about }) =>
  (_, close) => {
    const input = labelInput({ value: label, ariaLabel: "Right label" });
    let isSaving = false;
    async function teach(label) {
      if (isSaving) return;
      isSaving = true;
      await save(label).finally(() => (isSaving = false));
      close();
    }
    const row = element("div.row", input, element("button.primary", "Teach"));
    return {
      node: element(
        "aside",
        element("div.findings", about(close)),
        form("form", () => teach(checkLabel(input)), row, otherLabels(model, answer, label, teach)),
      ),
      isEdited: () => false,
      isBusy: () => isSaving,
    };
  };

function open(model, kept, afterwards) {
  const isReplacing = kept.given_label != null;
  const panel = (model.info.inspection ? marking : labeling)(model, {
    answer: kept,
    label: kept.given_label ?? (model.likeliest(kept).length ? kept.label : ""),
    about: (close) => facts(model, kept, afterwards, close),
    save: (label, marks) => labelHeld(model, [kept], label, { marks, isReplacing, afterwards }),
  });
  showPicture(kept.name ?? "Kept image", heldFile(model, kept).then(imageOf), panel);
}

/** `afterwards` is called when a correction has changed it. */
export function keptTile(model, kept, afterwards) {
  const { name, time, given_label, regions } = kept,
    [text, tone] = outcome(model, kept);
  // With a `region`, the small picture is only that part, in which the boxes lie elsewhere.
  const boxes = model.info.learning.region ? [] : (regions ?? []).map((each) => regionBox(element("span"), each));
  const content = [
    heldPicture(model, kept, boxes),
    element(`b.label.${tone}`, text),
    element("small.name", { title: name ?? "" }, name),
    element("small.muted", moment(time)),
    given_label != null && element("small.label.accent", `Taught as ${quoted(given_label)}`),
  ];
  return element(
    "li",
    button("button.card", content, () => open(model, kept, afterwards)),
  );
}
