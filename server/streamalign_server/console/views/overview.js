import { element, fill, inTurn, put } from "../lib/dom.js";
import { ago, count, number, percent, quoted, some } from "../lib/format.js";
import { sentence } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { chart } from "../parts/chart.js";
import { card, empty, figure, heading, meter } from "../parts/controls.js";
import { samplePicture } from "../parts/pictures.js";
import { settingControl } from "../parts/setting.js";
import { confusions } from "./classes.js";
import { relearningProgress } from "./relearn.js";

const CHART_POINTS = 100,
  CLASSES_SHOWN = 6,
  SAMPLES_SHOWN = 12;

/** What an accuracy rests on. Among one class it would be 100% whatever the model did. */
function basis(measured, classCount) {
  if (!measured || measured.labels.length < 2) return null;
  const { samples, labels, time } = measured;
  const classes =
    labels.length < classCount
      ? `${number(labels.length)} of ${number(classCount)} classes`
      : `all ${number(labels.length)} classes`;
  return `${count(samples, "image")} in ${classes}${time ? `, ${ago(time)}` : ""}`;
}

function heldOut({ audit, class_count, method }) {
  const audited = basis(audit, class_count);
  const since = audit?.samples_since ? `; ${number(audit.samples_since)} learned since` : "";
  const unaudited =
    method !== "guarded" ? "This method holds none out" : class_count < 2 ? "Needs two classes" : "Not measured yet";
  return ["held-out", "Held-out accuracy", percent(audited && audit.mix), audited ? audited + since : unaudited];
}

function threshold({ inspection, defect_threshold }) {
  const images = count(inspection.good_samples, "good image");
  if (defect_threshold == null) return ["threshold", "Defect threshold", "–", `No verdicts yet, with ${images}`];
  return ["threshold", "Defect threshold", defect_threshold.toFixed(2), `Set from ${images}`];
}

function sureShare({ coverage, learning }) {
  const note = coverage == null ? "Not measured yet" : `Of images, at ${percent(learning.target_precision, 0)} right`;
  return ["coverage", "Sure answers", percent(coverage, 0), note];
}

function figures(info) {
  const { class_count, samples, version, accepted_version, inspection } = info;
  const queued = accepted_version == null ? null : Math.max(accepted_version - version, 0);
  return [
    [
      "class-count",
      "Classes",
      number(class_count),
      inspection ? `Sound parts are ${some(inspection.good.map(quoted))}` : "A new label adds one",
    ],
    ["samples", "Samples", number(samples), "Images learned"],
    [
      "version",
      "Version",
      number(version),
      queued == null ? "The queue cannot be read" : queued ? `${count(queued, "update")} queued` : "Nothing is queued",
    ],
    ...(inspection ? [threshold(info)] : [heldOut(info), sureShare(info)]),
  ];
}

function driftCard(model) {
  const [verdict, plot, note] = [element("span.pill", { id: "drift-now" }), element("div.plot"), element("p.muted")];
  let scores = [];
  const show = inTurn(async () => {
    const drift = await model.get("drift"),
      isFull = drift.samples >= drift.window;
    if (isFull) scores = [...scores, drift.score].slice(-CHART_POINTS);
    const [text, tone] = !isFull
      ? ["too early", ""]
      : drift.drifted
        ? ["drifted", "bad"]
        : drift.class_shifted
          ? ["class mix has shifted", "warn"]
          : ["steady", "good"];
    Object.assign(verdict, { textContent: text, className: `pill ${tone}` });
    const ticks = [0, drift.threshold, Math.ceil(Math.max(2 * drift.threshold, ...scores))];
    const waiting = element(
      "div.waiting",
      `${number(drift.samples)} of ${count(drift.window, "prediction")}`,
      meter(drift.samples / drift.window),
    );
    put(plot, isFull ? chart("Drift score since this page opened", scores, ticks, String, drift.threshold) : waiting);
    put(
      note,
      isFull
        ? "Predicted images against learned ones, since this page opened. Above the dashed line is drift."
        : "Drift compares the images that programs send for prediction with the learned ones.",
    );
  });
  return { node: card("Drift", verdict, plot, note), show };
}

function accuracyCard(model) {
  const [now, plot, note] = [element("b"), element("div.plot", { id: "accuracy-chart" }), element("p.muted")];
  async function show() {
    const { recent, recent_accuracy, class_count, accepted_version } = model.info,
      rests = basis(recent, class_count);
    put(now, percent(rests && recent_accuracy));
    put(
      note,
      "Each batch's images of known classes, predicted before they were learned.",
      rests && ` The figure rests on ${rests}.`,
    );
    const { updates } =
      model.may("learn") && accepted_version != null
        ? await model.get("updates", { limit: CHART_POINTS })
        : { updates: [] };
    const shares = updates
      .filter((update) => update.accuracy_before != null && !update.undone)
      .map((update) => update.accuracy_before)
      .reverse();
    const why = !model.may("learn")
      ? "The chart needs a key with the learn scope"
      : class_count < 2
        ? "Needs two classes"
        : "Begins with the next batch";
    put(
      plot,
      shares.length && class_count > 1
        ? chart("Accuracy on each batch before learning it", shares, [0, 0.5, 1], (tick) => percent(tick, 0))
        : element("div.waiting", why),
    );
  }
  return { node: card("Accuracy before learning", now, plot, note), show };
}

function recallRow(model, each) {
  const { label, recall, recall_samples } = each;
  const name = model.may("learn")
    ? element("a.label", { href: link(model, "samples", { label }) }, label)
    : element("span.label", label);
  const tone = recall < 0.5 ? "bad" : recall < 0.8 ? "warn" : "accent";
  return element(
    "li",
    element("div", name, confusions(each)),
    meter(recall ?? 0, tone),
    element("span", percent(recall, 0), element("small", recall != null && ` of ${number(recall_samples)}`)),
  );
}

export function overview(model) {
  const [about, warnings, numbers] = [element("span", { id: "about" }), element("div.stack"), element("div.figures")];
  const [weakest, latest] = [element("ul.bars"), element("div.mosaic")];
  const drift = driftCard(model),
    accuracy = accuracyCard(model),
    relearning = relearningProgress(model);
  const rate = model.info.inspection && settingControl(model, "false_reject_rate");
  const more = (view, text) => element("a", { href: link(model, view) }, text);
  const advice = model.info.inspection
    ? "Begin with images of good parts. Defects can follow whenever you find some."
    : "Teach it a few images of each class, and it can predict at once.";
  const start = empty(
    "teach",
    "This model has learned nothing yet",
    advice,
    model.may("learn") && element("a.button.primary", { href: link(model, "teach") }, "Teach images"),
  );
  const byNames = element(
    "p.callout.accent",
    "The model goes by names alone. Labeled photos make it better, and let it say when it is sure.",
    model.may("learn") && element("a.button", { href: link(model, "review") }, "Review photos"),
  );
  const charts = element(
    "div.columns",
    accuracy.node,
    drift.node,
    card(
      "Weakest classes",
      more("settings", "All classes"),
      weakest,
      element("p.muted", "Recall of recent samples, each judged by a model that leaves it out."),
    ),
    model.may("learn") && card("Latest samples", more("samples", "All samples"), latest),
  );

  function polled() {
    const { info } = model;
    put(
      about,
      `${info.inspection ? "Inspection" : `Classifier · ${info.method}`} · ${info.bundle.backbone} · ${info.device}`,
    );
    fill(warnings, info.warnings, (text) => element("p.callout.warn", sentence(text)));
    fill(numbers, figures(info), figure);
    [start.hidden, charts.hidden] = [info.class_count > 0, info.samples === 0];
    byNames.hidden = !info.class_count || info.samples > 0;
    rate?.show();
    relearning.show();
    return drift.show();
  }

  async function showLatest() {
    const { samples } = await model.get("samples", { limit: SAMPLES_SHOWN });
    const tile = (sample) =>
      element(
        "a",
        { href: link(model, "samples", { label: sample.label }), title: sample.label },
        samplePicture(model, sample),
        element("small.label", sample.label),
      );
    fill(latest, samples, tile);
  }

  const changed = inTurn(() => {
    const byRecall = model.classes.toSorted((one, other) => (one.recall ?? 2) - (other.recall ?? 2));
    fill(
      weakest,
      byRecall.slice(0, CLASSES_SHOWN),
      (each) => recallRow(model, each),
      (each) => each.label,
    );
    return Promise.all([polled(), accuracy.show(), model.may("learn") && showLatest()]);
  });

  const inspection = rate && element("section.card", rate.node);
  return {
    node: element(
      "div.stack",
      heading("Overview", about),
      warnings,
      relearning.node,
      numbers,
      start,
      byNames,
      inspection,
      charts,
    ),
    enter: changed,
    changed,
    polled,
  };
}
