// One image's answer in the Predict view, with its reasons and a way to correct it.
import { element } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { sentence } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, meter } from "../parts/controls.js";
import { frameFault, heatLayer, regionBox } from "../parts/heat.js";
import { icon } from "../parts/icons.js";
import { imageOf, samplePicture } from "../parts/pictures.js";
import { correction } from "./correction.js";
import { marking } from "./marking.js";
import { showPicture } from "./viewer.js";

const section = (title, ...children) => element("section", element("h3", title), children);

function enlarge(model, { file, answer, marks }, correcting) {
  const panel = { answer, marks, label: correcting?.input.value.trim(), save: correcting?.teach };
  showPicture(file.name, imageOf(file), answer && model.info.inspection ? marking(model, panel) : null);
}

function stage(model, trial, correcting, remove) {
  const { file, answer } = trial;
  const heat = answer?.heatmap && heatLayer(answer.heatmap, model.info.defect_threshold);
  const regions = (answer?.regions ?? []).map((region) => regionBox(element("div"), region));
  const open = () => enlarge(model, trial, correcting);
  const frame = element("div.frame", heat, regions);
  const zoom = button("button.small", model.info.inspection && correcting ? "Zoom and mark" : "Zoom", open, {
    hidden: true,
  });
  function fit(image) {
    frame.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    frame.prepend(image);
    [frame.onclick, zoom.hidden] = [() => zoom.click(), false];
  }
  imageOf(file).then(fit, () => frame.prepend(element("p.muted", "The browser cannot show this file.")));
  const toggle =
    heat &&
    element(
      "label.check",
      element("input", { type: "checkbox", checked: true, onchange: ({ target }) => (heat.hidden = !target.checked) }),
      "Heat map",
    );
  return element(
    "figure.stage",
    element("div", frame),
    element(
      "figcaption.row",
      element("span.name", file.name),
      toggle,
      zoom,
      button("button.quiet.small", "Remove", remove),
    ),
  );
}

function verdict(model, answer) {
  if (!answer.verdict)
    return element("p.callout.warn", "No verdict yet: the model needs more good images to set its threshold.");
  const passes = answer.verdict === "pass",
    threshold = model.info.defect_threshold;
  const against =
    threshold != null &&
    answer.version === model.info.version &&
    `, ${passes ? "under" : "above"} the threshold of ${threshold.toFixed(2)}`;
  const words = element(
    "div",
    element("b", { id: "verdict" }, passes ? "Pass" : "Reject"),
    element("p", `Defect score ${answer.defect_score.toFixed(2)}`, against),
  );
  return element(`div.verdict.${passes ? "good" : "bad"}`, icon(passes ? "check" : "close"), words);
}

function sureness(model, { label, sure_label }) {
  const often = `right ${percent(model.info.learning.target_precision, 0)} of the time`;
  const [tone, title, text] =
    sure_label == null
      ? ["warn", "Not sure", `Answers like this are not yet ${often}. Ask a person.`]
      : [
          "good",
          sure_label,
          sure_label === label ? `Sure: answers like this are ${often}.` : `Sure of this much, and not of which kind.`,
        ];
  return element(
    `div.verdict.${tone}`,
    icon(sure_label == null ? "question" : "check"),
    element("div", element("b", { id: "sure-label" }, title), element("p", text)),
  );
}

function example(model, sample) {
  const parts = [
    samplePicture(model, sample),
    element("small.label", sample.label),
    element("small.name.muted", { title: sample.name ?? "" }, sample.name),
    element("small.muted", `similarity ${sample.similarity.toFixed(2)}`),
  ];
  return model.may("learn")
    ? element("a", { href: link(model, "samples", { label: sample.label }), title: sample.label }, parts)
    : element("div", parts);
}

function oddityOf(model, { unknown, verdict, label, regions }) {
  if (!model.info.inspection) return unknown && "Unlike every known class. The labels below are only the nearest.";
  const frame = regions?.map(frameFault).find(Boolean);
  if (frame) return `The whole frame is ${frame}.`;
  const isTaught = model.classes.some((each) => each.label === label);
  return verdict === "reject" && !isTaught && "This is no kind of defect that was taught.";
}

function reasons(model, { answer }, correcting) {
  const [top, oddity] = [model.likeliest(answer), oddityOf(model, answer)];
  const bar = ({ label, confidence }) =>
    element("li", element("span.label", label), meter(confidence), element("span", percent(confidence)));
  return [
    (model.info.inspection ? verdict : sureness)(model, answer),
    oddity && element("p.callout.warn", oddity),
    answer.warnings.map((text) => element("p.callout.warn", sentence(text.replace(/^image \d+/, "this image")))),
    top.length > 0 && section("Likeliest classes", element("ul.bars.ranked", top.map(bar))),
    answer.examples?.length > 0 &&
      section(
        "Nearest learned examples",
        element(
          "div.examples",
          answer.examples.map((each) => example(model, each)),
        ),
      ),
    correcting && section("Correct it", correcting.node),
  ];
}

export function prediction(model, trial, remove) {
  const correcting = trial.answer && model.may("learn") ? correction(model, trial) : null;
  const pending = trial.problem
    ? element("p.callout.bad", { role: "alert" }, trial.problem)
    : element("p.muted", "Predicting…");
  return element(
    "div.answer",
    stage(model, trial, correcting, remove),
    element("div.stack", trial.answer ? reasons(model, trial, correcting) : pending),
  );
}
