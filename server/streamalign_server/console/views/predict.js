import { element, fill, inTurn, put } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { link } from "../lib/routes.js";
import { button, empty, heading } from "../parts/controls.js";
import { dropZone } from "../parts/drop.js";
import { notify } from "../parts/notices.js";
import { filePicture } from "../parts/pictures.js";
import { settingControl } from "../parts/setting.js";
import { prediction } from "./prediction.js";

const MOST_KEPT = 200;

function outcome({ answer, problem }) {
  if (problem) return ["failed", "bad"];
  if (!answer) return ["…", "muted"];
  if (answer.verdict) return [answer.verdict, answer.verdict === "pass" ? "good" : "bad"];
  return answer.unknown ? ["unknown", "warn"] : [answer.label, "plain"];
}

export function predict(model) {
  let trials = [],
    chosen = null; // a trial is a picture with its `answer` or `problem`
  const [strip, detail, tally] = [element("div.strip"), element("div", { id: "prediction" }), element("span.muted")];
  const again = button("button.small", "Predict again", repeat);
  const clear = button("button.quiet.small", "Clear", () => keep([]));
  const age = element("p.callout.warn", { id: "outdated" }, "The model has changed since the grey answers were given.");
  const results = element(
    "section.card.results",
    element("header", tally, element("div.row", again, clear)),
    age,
    strip,
    detail,
  );
  const isOutdated = ({ answer }) => answer?.version < model.info.version;
  const rate = model.info.inspection && settingControl(model, "false_reject_rate", repeat);

  function thumbnail(trial) {
    function choose() {
      chosen = trial;
      show();
    }
    return element(
      "button",
      { type: "button", title: trial.file.name, onclick: choose },
      filePicture(trial.file),
      element("small"),
    );
  }

  function show() {
    const isReady = model.info.class_count > 0;
    [zone.hidden, untaught.hidden, results.hidden] = [!isReady, isReady, !trials.length];
    zone.classList.toggle("compact", trials.length > 0);
    fill(
      strip,
      trials,
      thumbnail,
      (trial) => trial.id,
      (trial) => trial,
    );
    trials.forEach((trial, index) => {
      const [text, tone] = outcome(trial),
        node = strip.children[index];
      Object.assign(node.lastChild, { textContent: text, className: `label ${tone}` });
      node.ariaPressed = String(trial === chosen);
      node.classList.toggle("outdated", isOutdated(trial));
    });
    strip.hidden = trials.length < 2;
    const rejected = trials.filter(({ answer }) => answer?.verdict === "reject").length;
    put(tally, count(trials.length, "image"), trials.some(({ answer }) => answer?.verdict) && `, ${rejected} rejected`);
    again.hidden = !trials.some((trial) => trial.problem || isOutdated(trial));
    age.hidden = !trials.some(isOutdated);
    detail.classList.toggle("outdated", Boolean(chosen && isOutdated(chosen)));
    const remove = () => keep(trials.filter((trial) => trial !== chosen));
    fill(
      detail,
      chosen ? [chosen] : [],
      (trial) => prediction(model, trial, remove),
      undefined,
      (trial) => trial.answer ?? `${trial.id} ${trial.problem}`,
    );
    rate?.show();
  }

  function keep(wanted) {
    const place = trials.indexOf(chosen);
    trials = wanted;
    if (!trials.includes(chosen)) chosen = trials[place] ?? trials.at(-1);
    show();
  }

  // One image a request, so that a bad file fails alone, and the one on show goes first.
  const work = inTurn(async () => {
    for (let trial; (trial = [chosen, ...trials].find((each) => each?.isDue));) {
      trial.isDue = false;
      try {
        Object.assign(trial, { answer: await model.predict(trial.file), problem: null });
      } catch (error) {
        Object.assign(trial, { answer: null, problem: error.message });
      }
      show();
    }
  });

  function repeat() {
    for (const trial of trials) trial.isDue = true;
    return work();
  }

  function take(pictures) {
    if (trials.length + pictures.length > MOST_KEPT)
      notify(`This page keeps ${MOST_KEPT} images. For more, use the command streamalign predict.`, "warn");
    const fresh = pictures.map((picture) => ({ ...picture, isDue: true }));
    chosen = fresh[0] ?? chosen;
    keep([...fresh, ...trials].slice(0, MOST_KEPT));
    work();
  }

  const zone = dropZone(
    "predict-drop",
    "Drop images or a folder here",
    "Trying an image changes neither the model nor its drift.",
    take,
  );
  const toTeach = model.may("learn") && element("a.button.primary", { href: link(model, "teach") }, "Teach images");
  const untaught = empty(
    "predict",
    "Nothing to predict with yet",
    "The model needs a few labeled images first.",
    toTeach,
  );
  const summary = rate
    ? "Get a verdict on a part, and see where it looks defective."
    : "Try the model on an image, see why it answers so, and correct it.";
  return {
    node: element(
      "div.stack",
      heading("Predict", summary),
      untaught,
      zone,
      results,
      rate && element("section.card", rate.node),
    ),
    enter: show,
    changed: show,
  };
}
