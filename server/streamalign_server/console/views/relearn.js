// Relearning: choosing the new settings, what that would lose, and its progress.
import { element, put } from "../lib/dom.js";
import { count, number, quoted } from "../lib/format.js";
import { button, field, meter, select } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";
import { encoderFields, sightInWords } from "../parts/sight.js";

const METHODS = {
  guarded: "guarded: adapts where that helps",
  memory: "memory: takes no gradient steps",
  streamalign: "streamalign: always adapts",
};
const GAPS_SHOWN = 6;

const changesOf = (wanted, current) =>
  Object.fromEntries(
    Object.entries(wanted).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(current[name])),
  );

function regionOf(text) {
  if (!text.trim()) return null;
  const box = text
      .trim()
      .split(/[\s,;]+/)
      .map(Number),
    [left, top, right, bottom] = box;
  if (box.length === 4 && box.every((share) => share >= 0 && share <= 1) && left < right && top < bottom) return box;
  throw new Error("Give the region as left, top, right and bottom, each from 0 to 1, such as 0.1, 0, 0.9, 1.");
}

function whiteLevelOf(text) {
  const word = text.trim().toLowerCase();
  if (!word || word === "peak") return word || null;
  if (Number(word) > 0) return Number(word);
  throw new Error("Give the white level as a number above 0, or as peak.");
}

function gapsOf(lacking) {
  const row = ({ label, samples, images }) =>
    element("li", `${label}: ${number(images)} of ${count(samples, "image")} kept`);
  const more = lacking.length - GAPS_SHOWN;
  return element(
    "ul.quote",
    lacking.slice(0, GAPS_SHOWN).map(row),
    more > 0 && element("li.muted", `and ${count(more, "more class", "more classes")}`),
  );
}

/** Say what relearning with `learning` would do, and start it if the person agrees. */
export async function offerRelearning(model, learning) {
  const { samples, lacking } = await model.post("relearn/plan", { learning });
  const lost = lacking.reduce((sum, each) => sum + each.samples - each.images, 0),
    spare = `before-relearn-${model.info.version}`;
  const [keep, gaps] = [
    element("input", { type: "checkbox", checked: samples > 0 }),
    element("input", { type: "checkbox" }),
  ];

  async function work() {
    if (lost && !gaps.checked) throw new Error("Teach the missing images again first, or agree to go without them.");
    if (keep.checked) await model.change("snapshots", { json: { name: spare } });
    keep.checked = false; // a second try must not save it again
    report(await model.change("relearn", { json: { learning, allow_gaps: gaps.checked } }), "Relearning has begun.");
  }

  ask(
    { title: "Relearn?", verb: "Relearn", work },
    element("p.quote", sightInWords(learning)),
    samples > 0 &&
      element(
        "p",
        `The model learns its ${count(samples - lost, "kept image")} again. It answers and learns as it is meanwhile, and then switches.`,
      ),
    lost > 0 && [
      element("p.callout.warn", `${count(lost, "sample has", "samples have")} no kept image, and would be forgotten.`),
      gapsOf(lacking),
      element("label.check", gaps, "Go without them"),
    ],
    samples > 0 && element("label.check", keep, `First save the snapshot ${quoted(spare)}, which is the way back`),
  );
}

export function chooseSight(model) {
  const { bundle, bundles, inspection } = model.info,
    learning = { ...model.info.learning, image_size: bundle.image_size };
  const encoder = encoderFields(bundles, learning),
    method = select(METHODS, learning.method);
  const region = element("input", { value: learning.region?.join(", ") ?? "", placeholder: "The whole image" });
  const white = element("input", { value: learning.white_level ?? "", placeholder: "From each file" });

  function work() {
    const wanted = {
      ...encoder.read(),
      method: method.value,
      region: regionOf(region.value),
      white_level: whiteLevelOf(white.value),
    };
    const changes = changesOf(wanted, learning);
    if (!Object.keys(changes).length) throw new Error("These are the settings that the model has.");
    return offerRelearning(model, changes.bundle ? { ...changes, image_size: wanted.image_size } : changes);
  }

  ask(
    { title: "Change how the model sees", verb: "Continue", work },
    encoder.nodes,
    !inspection && field("Method", method),
    field("Region", region, "The part of each image that counts: left, top, right and bottom, from 0 to 1."),
    field(
      "White level",
      white,
      "For files of over 8 bits: the value that is white, such as 4095, or peak for each image's brightest.",
    ),
  );
}

export function relearningProgress(model) {
  const [words, bar] = [element("span"), element("div")];
  function cancel() {
    const seen = model.info.version;
    const work = async () => report(await model.change("relearn", { method: "DELETE", seen }), "Stopped relearning.");
    ask(
      { title: "Stop relearning?", verb: "Stop", refusal: "Go on", work },
      element("p", "The model stays as it is, with every label."),
    );
  }
  const top = element("div.row.spread", words, model.may("admin") && button("button.small", "Stop relearning", cancel));
  const node = element("div.progress", { id: "relearning" }, top, bar);

  function show() {
    const { relearning, learning } = model.info;
    node.hidden = !relearning;
    if (!relearning) return;
    const { done, total } = relearning;
    put(
      words,
      element("b", "Relearning"),
      ` · ${number(done)} of ${count(total, "image")} `,
      element("small.muted", sightInWords(changesOf(relearning.learning, learning))),
    );
    put(bar, meter(total ? done / total : 0));
  }
  return { node, show };
}
