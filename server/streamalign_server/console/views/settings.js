import { element, put } from "../lib/dom.js";
import { card, heading } from "../parts/controls.js";
import { settingControl } from "../parts/setting.js";
import { classes } from "./classes.js";
import { models } from "./models.js";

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
  const live = [model.info.inspection && "false_reject_rate", "unknown_rate", "class_prior"]
    .filter(Boolean)
    .map((name) => settingControl(model, name));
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
