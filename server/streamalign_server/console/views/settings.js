import { element, put } from "../lib/dom.js";
import { card, form, heading } from "../parts/controls.js";
import { report } from "../parts/notices.js";
import { rateControl } from "../parts/rate.js";
import { classes } from "./classes.js";
import { models } from "./models.js";

const PRIORS = { uniform: "All classes count alike", observed: "Common classes count more" };

function priorControl(model) {
  let isEdited = false;
  const options = Object.entries(PRIORS).map(([value, text]) => element("option", { value }, text));
  const select = element(
    "select",
    { ariaLabel: "Class prior", disabled: !model.may("admin"), oninput: () => (isEdited = true) },
    options,
  );

  async function apply() {
    report(
      await model.change("settings", { method: "PATCH", json: { class_prior: select.value } }),
      `${PRIORS[select.value]} now.`,
    );
    await model.refresh();
    isEdited = false;
  }

  const words = element(
    "div",
    element("b", "Class prior"),
    element(
      "p.muted",
      "Counting classes alike finds more of the rare ones. Following the learned shares gives fewer false alarms.",
    ),
  );
  return {
    node: form(
      "form.setting",
      apply,
      words,
      element("div.row", select, model.may("admin") && element("button", "Apply")),
    ),
    show: () => isEdited || (select.value = model.info.learning.class_prior),
  };
}

function fixed(model) {
  const list = element("dl.facts");
  function show() {
    const { bundle, method, device, role, learning, thumbnails, scope } = model.info;
    const facts = {
      Encoder: `${bundle.backbone}, at ${bundle.image_size} px`,
      Method: !learning.good.length && method,
      "Good classes": learning.good.join(", "),
      Region: learning.region?.join(", "),
      Thumbnails: thumbnails ? "kept" : "not kept",
      Server: `${device}, in the role “${role}”`,
      "Your scope": scope,
    };
    put(
      list,
      Object.entries(facts).map(([name, value]) => value && element("div", element("dt", name), element("dd", value))),
    );
  }
  return { node: card("About this model", element("a", { href: "docs" }, "API reference"), list), show };
}

export function settings(model) {
  const live = [
    model.info.inspection && rateControl(model, "false_reject_rate"),
    rateControl(model, "unknown_rate"),
    priorControl(model),
  ].filter(Boolean);
  const others = models(model),
    cards = [classes(model), others, fixed(model)];
  const show = () => [...live, ...cards].forEach((part) => part.show());
  const node = element(
    "div.stack",
    heading("Settings", "Changes apply at once, and appear in the history."),
    !model.may("admin") && element("p.callout", "Changing anything here needs a key with the admin scope."),
    card(
      "Answers",
      null,
      live.map((part) => part.node),
    ),
    cards.map((part) => part.node),
  );
  return { node, enter: show, changed: show, polled: others.show };
}
