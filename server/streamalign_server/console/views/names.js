// Classes from names alone, before they have images.
import { element } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { field } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";
import { offerRelearning } from "./relearn.js";

/** A name on each line, and perhaps a description after a bar, or after the tab that a spreadsheet's columns paste as. */
function namesIn(text) {
  const rows = text.split("\n").map((line) =>
    line
      .normalize()
      .split(/[\t|]/)
      .map((part) => part.trim()),
  );
  return new Map(
    rows.filter(([name]) => name).map(([name, ...rest]) => [name, rest.filter(Boolean).join(" ") || null]),
  );
}

function offerReader(model) {
  const why = "This model's encoder cannot read names. The encoder “siglip” can.";
  if (!model.may("admin")) throw new Error(why);
  const work = () => offerRelearning(model, { bundle: "siglip", image_size: null });
  ask({ title: "Change the encoder?", verb: "Continue", work }, element("p", why));
}

export function addNames(model) {
  if (!model.info.reads_text) return offerReader(model);
  const input = element("textarea", {
    rows: 8,
    placeholder: "Apple > Gala\nOat milk | a blue carton",
    autocapitalize: "none",
  });
  async function work() {
    const names = namesIn(input.value);
    if (!names.size) throw new Error("Type a name first.");
    const json = { labels: [...names.keys()], descriptions: [...names.values()] };
    report(await model.change("classes", { json }), `Added ${count(names.size, "name")}.`);
  }
  const hint =
    "One on each line, with a description after a | if you like. The model goes by the name until images take over.";
  ask({ title: "Add classes by name", verb: "Add", work }, field("Names", input, hint));
}
