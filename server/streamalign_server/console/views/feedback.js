// Labels for images that the server holds.
import { withoutRefused } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { count, quoted } from "../lib/format.js";
import { button } from "../parts/controls.js";
import { notify, report } from "../parts/notices.js";
import { askAgain } from "./correction.js";

const PASSED_OVER = {
  already_labeled: (many) => `Someone else labeled ${count(many, "image")} meanwhile, and their label stays.`,
  expired_id: (many) => `${count(many, "image is", "images are")} no longer held.`,
};

/** It replaces no label, unless the person saw that one and so `isReplacing` it. */
export async function labelHeld(model, images, label, options) {
  const { marks, again, isReplacing, afterwards } = options;
  const refused = [];
  const feedback = (some) =>
    model.change("feedback", {
      json: {
        ids: some.map(({ id }) => id),
        labels: some.map(() => label),
        only_new: !isReplacing,
        marks: marks?.length ? [marks] : undefined,
      },
      query: { again },
    });
  // Of two labels that cross, the later fails whole. Sent again, it is told which images were taken.
  const send = (some) =>
    feedback(some).catch((error) =>
      error.code === "already_labeled" && !error.errors.length ? feedback(some) : Promise.reject(error),
    );
  const { answer, sent } = await withoutRefused(
    images,
    send,
    (code) => code in PASSED_OVER,
    (_, { code }) => refused.push(code),
  );
  const notes = [...Map.groupBy(refused, (code) => code)].map(([code, all]) => PASSED_OVER[code](all.length));
  const withheld = (answer?.withheld ?? []).map((index) => sent[index]),
    learned = sent.length - withheld.length;
  if (learned) report(answer, `Learned ${count(learned, "image")} as ${quoted(label)}.`, notes);
  else if (notes.length) notify(notes.join(" "), "warn");
  await afterwards();
  if (withheld.length)
    askAgain(label, count(withheld.length, "image"), () =>
      labelHeld(model, withheld, label, { ...options, again: true }),
    );
}

/** A button for each of an answer's likeliest labels, but for the one that is `offered` already. */
export const otherLabels = (model, answer, offered, teach) =>
  element(
    "div.row.other-labels",
    model
      .likeliest(answer)
      .slice(0, 3)
      .filter(({ label }) => label !== offered)
      .map(({ label }) => button("button.small.label", label, () => teach(label), { ariaLabel: `Label as ${label}` })),
  );
