// The live settings that are shares of images.
import { element } from "../lib/dom.js";
import { form } from "./controls.js";
import { report } from "./notices.js";

const RATES = {
  false_reject_rate: [
    "False-reject rate",
    "The share of good parts that may be rejected. A higher rate catches more defects.",
  ],
  unknown_rate: [
    "Unknown rate",
    "The share of images of known classes that are flagged as unknown. A higher rate notices more strangers.",
  ],
};

export function rateControl(model, name, afterwards) {
  const [title, hint] = RATES[name];
  const slider = element("input", { type: "range", min: 0.5, max: 25, step: 0.5, ariaLabel: `${title}, as a slider` });
  const box = element("input", { type: "number", min: 0, max: 100, step: "any", ariaLabel: title });
  let isEdited = false;
  slider.oninput = box.oninput = ({ target }) => {
    isEdited = true;
    (target === box ? slider : box).value = target.value;
  };

  async function apply() {
    const share = Number((box.valueAsNumber / 100).toPrecision(12));
    if (!(share > 0 && share < 1)) throw new Error("Give a percentage above 0 and below 100.");
    report(
      await model.change("settings", { method: "PATCH", json: { [name]: share } }),
      `The ${title.toLowerCase()} is now ${box.value}%.`,
    );
    await model.refresh();
    isEdited = false;
    afterwards?.();
  }

  slider.disabled = box.disabled = !model.may("admin");
  const controls = element(
    "div.row",
    slider,
    element("span.unit", box, "%"),
    model.may("admin") && element("button", "Apply"),
  );
  return {
    node: form("form.setting", apply, element("div", element("b", title), element("p.muted", hint)), controls),
    show() {
      if (!isEdited) slider.value = box.value = Number((100 * model.info.learning[name]).toPrecision(12));
    },
  };
}
