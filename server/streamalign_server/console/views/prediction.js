// One image's answer in the Predict view, with its reasons and a way to correct it.
import { element } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { sentence } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, meter } from "../parts/controls.js";
import { heatLayer } from "../parts/heat.js";
import { icon } from "../parts/icons.js";
import { imageOf, samplePicture } from "../parts/pictures.js";
import { correction } from "./correction.js";

const section = (title, ...children) => element("section", element("h3", title), children);

function stage(model, { file, answer }, remove) {
  const heat = answer?.heatmap && heatLayer(answer.heatmap, model.info.defect_threshold);
  const frame = element("div.frame", heat);
  function fit(image) {
    frame.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    frame.prepend(image);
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
    element("figcaption.row", element("span.name", file.name), toggle, button("button.quiet.small", "Remove", remove)),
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

function example(model, sample) {
  const parts = [
    samplePicture(model, sample),
    element("small.label", sample.label),
    element("small.muted", `similarity ${sample.similarity.toFixed(2)}`),
  ];
  return model.may("learn")
    ? element("a", { href: link(model, "samples", { label: sample.label }), title: sample.label }, parts)
    : element("div", parts);
}

function reasons(model, trial) {
  const { answer } = trial;
  const bar = ({ label, confidence }) =>
    element("li", element("span.label", label), meter(confidence), element("span", percent(confidence)));
  return [
    model.info.inspection && verdict(model, answer),
    answer.unknown && element("p.callout.warn", "Unlike every known class. The labels below are only the nearest."),
    answer.warnings.map((text) => element("p.callout.warn", sentence(text.replace(/^image \d+/, "this image")))),
    section("Likeliest classes", element("ul.bars.ranked", answer.top.map(bar))),
    answer.examples?.length > 0 &&
      section(
        "Nearest learned examples",
        element(
          "div.examples",
          answer.examples.map((each) => example(model, each)),
        ),
      ),
    model.may("learn") && section("Correct it", correction(model, trial)),
  ];
}

export function prediction(model, trial, remove) {
  const pending = trial.problem
    ? element("p.callout.bad", { role: "alert" }, trial.problem)
    : element("p.muted", "Predicting…");
  return element(
    "div.answer",
    stage(model, trial, remove),
    element("div.stack", trial.answer ? reasons(model, trial) : pending),
  );
}
