// The server's models, in the Settings view.
import { change } from "../lib/api.js";
import { element, fill } from "../lib/dom.js";
import { count, quoted } from "../lib/format.js";
import { checkName } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, card, field } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { notify } from "../parts/notices.js";
import { encoderFields } from "../parts/sight.js";

const textInput = (placeholder) => element("input", { placeholder, autocomplete: "off", autocapitalize: "none" });

function create({ bundles }) {
  const encoder = encoderFields(bundles, {});
  const [name, good] = [textInput("line-2"), textInput("good")];
  async function work() {
    const labels = good.value
      .split(",")
      .map((label) => label.trim())
      .filter(Boolean);
    const chosen = Object.entries(encoder.read()).filter(([, value]) => value);
    const made = await change("models", {
      json: { name: checkName(name.value.trim()), learning: { ...Object.fromEntries(chosen), good: labels } },
    });
    notify(`Made the model ${quoted(made.name)}.`);
    location.hash = link(made, "overview");
  }
  const hint =
    "With this, the model inspects parts: it gives a verdict and a heat map. Separate several labels with commas, or leave it empty for a plain classifier.";
  ask(
    { title: "New model", verb: "Create", work },
    field("Name", name),
    field("Label of good parts", good, hint),
    encoder.nodes,
  );
}

export function models(model) {
  const list = element("ul.list.models", { id: "models" });

  function remove({ name, samples }) {
    const input = textInput("");
    async function work() {
      if (input.value.trim() !== name) throw new Error(`Type ${quoted(name)} to delete it.`);
      await change(`models/${encodeURIComponent(name)}`, { method: "DELETE" });
      notify(`Deleted the model ${quoted(name)}.`);
      if (name === model.name) location.hash = "settings";
      else model.refresh();
    }
    const text = `Its ${count(samples, "sample")}, its history and its snapshots go with it. This cannot be undone.`;
    ask(
      { title: `Delete the model ${quoted(name)}?`, verb: "Delete", isDangerous: true, work },
      element("p", text),
      field("Type its name to confirm", input),
    );
  }

  function row(each) {
    const badges = [each.default && "default", each.inspection && "inspection"].map(
      (text) => text && [" ", element("span.pill", text)],
    );
    return element(
      "li",
      element("p", element("a", { href: link(each, "overview") }, each.name), badges),
      element("small.muted", `${count(each.class_count, "class", "classes")} · ${count(each.samples, "sample")}`),
      element("div.row", model.may("admin") && !each.default && button("button.small", "Delete", () => remove(each))),
    );
  }

  return {
    node: card("Models", model.may("admin") && button("button", "New model", () => create(model.info)), list),
    show: () => fill(list, model.siblings, row, ({ name }) => name),
  };
}
