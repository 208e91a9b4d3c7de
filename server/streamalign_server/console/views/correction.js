// Teaching one image from the Predict view.
import { element, put } from "../lib/dom.js";
import { quoted } from "../lib/format.js";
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
  const input = labelInput({
    value: trial.draft ?? trial.answer.label,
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

  async function teach(label, again) {
    const { name } = trial.file;
    show(null); // until the reply comes, the server may have either label
    const update = await model.learn([trial], label, again);
    if (update.withheld?.length) return askAgain(label, name, () => teach(label, true));
    report(
      update,
      update.skipped?.length
        ? `The model has ${name} as ${quoted(label)} already.`
        : `Learned ${name} as ${quoted(label)}.`,
    );
    if (update.status === "applied" && !update.isOvertaken) show(label);
  }

  show(trial.taught);
  return form(
    "form",
    () => teach(checkLabel(input)),
    element("div.row", input, element("button", "Teach this image")),
    state,
  );
}
