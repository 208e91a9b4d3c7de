// Teaching one image from the Predict view.
import { element, put } from "../lib/dom.js";
import { count, quoted } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { form, labelInput } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";

export function askAgain(label, what, work) {
  const text = `An erase, retraction or relabel took the label ${quoted(label)} from ${what}, so it was not learned.`;
  ask({ title: "Teach it again?", verb: "Teach anyway", work }, element("p", text));
}

/** The server knows the file, so a second label replaces the first. */
export function correction(model, trial) {
  const { label, verdict } = trial.answer;
  const input = labelInput({
    value: trial.draft ?? (model.info.inspection && !verdict ? "" : label),
    list: verdict === "reject" ? "defects" : "labels",
    ariaLabel: "Right label",
    oninput: () => (trial.draft = input.value),
  });
  const state = element("p.muted");

  function show(taught) {
    trial.taught = taught;
    put(
      state,
      taught
        ? `Taught as ${quoted(taught)}. Another label replaces this one.`
        : "Confirm the label, or type the right one.",
    );
  }

  async function teach(label, marks, again) {
    const { name } = trial.file;
    if (model.isGood(label) || !(marks?.length || trial.marks)) marks = undefined;
    show(null); // until the reply comes, the server may have either label
    const update = await model.learn([{ ...trial, marks }], label, again);
    if (update.withheld?.length) return askAgain(label, name, () => teach(label, marks, true));
    const learned = `Learned ${name} as ${quoted(label)}${marks ? `, with ${count(marks.length, "mark")}` : ""}.`;
    report(update, update.skipped?.length && !marks ? `The model has ${name} as ${quoted(label)} already.` : learned);
    if (update.status !== "applied" || update.isOvertaken) return;
    [trial.marks, trial.draft, input.value] = [marks, label, label];
    show(label);
  }

  const submit = () => teach(checkLabel(input), trial.marks);

  show(trial.taught);
  const node = form("form", submit, element("div.row", input, element("button", "Teach this image")), state);
  return { node, input, teach };
}
