// The live settings. A value that differs from the server's is marked as not applied.
import { element, put } from "../lib/dom.js";
import { button, form, select } from "./controls.js";
import { report } from "./notices.js";

const exactly = (value) => Number(value.toPrecision(12));

function share(title, min, max) {
  const slider = element("input", { type: "range", min, max, step: 0.5, ariaLabel: `${title}, as a slider` });
  const box = element("input", { type: "number", min: 0, max: 100, step: "any", ariaLabel: title });
  slider.oninput = box.oninput = ({ target }) => ((target === box ? slider : box).value = target.value);
  return {
    nodes: [slider, element("span.unit", box, "%")],
    read: () => exactly(box.valueAsNumber / 100),
    write: (value) => (slider.value = box.value = exactly(100 * value)),
    objection: (value) => !(value > 0 && value < 1) && "Give a percentage above 0 and below 100.",
  };
}

function area(title) {
  const box = element("input", { type: "number", min: 0, max: 100, step: "any", ariaLabel: title });
  return {
    nodes: [element("span.unit.wide", box, "% of the image")],
    read: () => exactly(box.valueAsNumber / 100),
    write: (value) => (box.value = exactly(100 * value)),
    objection: (value) => !(value >= 0 && value <= 1) && "Give a percentage from 0 to 100.",
  };
}

function choice(title, texts) {
  const menu = select(texts, "", { ariaLabel: title });
  return { nodes: [menu], read: () => menu.value, write: (value) => (menu.value = value) };
}

const PRIORS = { uniform: "All classes count alike", observed: "Common classes count more" };
const KEPT = { asked: "Only when a program asks", rejects: "Rejects", unsure: "Unsure answers", all: "Everything" };
const inPercent = (value) => `${exactly(100 * value)}%`;

export const SETTINGS = {
  false_reject_rate: {
    title: "False-reject rate",
    hint: "The share of good parts that may be rejected. A higher rate catches more defects.",
    editor: (title) => share(title, 0.5, 25),
    words: inPercent,
  },
  min_defect_area: {
    title: "Least defect area",
    hint: "A smaller region does not make a reject.",
    editor: area,
    words: inPercent,
  },
  unknown_rate: {
    title: "Unknown rate",
    hint: "The share of images of known classes that are flagged as unknown. A higher rate notices more strangers.",
    editor: (title) => share(title, 0.5, 25),
    words: inPercent,
  },
  target_precision: {
    title: "Target precision",
    hint: "How often a sure answer must be right. A lower target leaves fewer images for a person.",
    editor: (title) => share(title, 70, 99.5),
    words: inPercent,
  },
  class_prior: {
    title: "Class prior",
    hint: "Counting classes alike finds more of the rare ones. Following the learned shares gives fewer false alarms.",
    editor: (title) => choice(title, PRIORS),
    words: (value) => `“${PRIORS[value]}”`,
  },
  keep: {
    title: "Record",
    hint: "The predictions that are kept, with their pictures. With any but the first choice, all traffic is counted.",
    editor: (title, { inspection, learning }) => {
      const { [inspection ? "unsure" : "rejects"]: _, ...fitting } = KEPT;
      return choice(title, { ...fitting, [learning.keep]: KEPT[learning.keep] });
    },
    words: (value) => `“${KEPT[value]}”`,
  },
};

export function settingControl(model, name, afterwards) {
  const { title, hint, words } = SETTINGS[name],
    editor = SETTINGS[name].editor(title, model.info);
  const live = () => model.info.learning[name];
  const [text, undo] = [element("span"), button("button.small", "Undo", reset)];
  const draft = element("div.row.draft.warn", { hidden: true }, text, undo);

  function show() {
    if (draft.hidden) editor.write(live());
    markDraft();
  }

  function markDraft() {
    draft.hidden = editor.read() === live();
    put(text, `Not applied. The model uses ${words(live())}.`);
  }

  function reset() {
    draft.hidden = true;
    show();
  }

  async function apply() {
    const value = editor.read();
    if (editor.objection?.(value)) throw new Error(editor.objection(value));
    const options = { method: "PATCH", json: { [name]: value }, seen: model.info.version, isRepeatable: true };
    report(await model.change("settings", options), `The ${title.toLowerCase()} is now ${words(value)}.`);
    show();
    afterwards?.();
  }

  const controls = element(
    "div.row",
    { oninput: markDraft },
    editor.nodes,
    model.may("admin") && element("button", "Apply"),
  );
  for (const input of controls.querySelectorAll("input, select")) input.disabled = !model.may("admin");
  const about = element("div", element("b", title), element("p.muted", hint));
  return { node: form("form.setting", apply, about, element("div", controls, draft)), show };
}
