import { element, fill } from "../lib/dom.js";
import { bytes, count, number } from "../lib/format.js";
import { button, card, heading } from "../parts/controls.js";
import { settingControl } from "../parts/setting.js";
import { SIGHT } from "../parts/sight.js";
import { classes } from "./classes.js";
import { comparison } from "./compare.js";
import { models } from "./models.js";
import { chooseSight, relearningProgress } from "./relearn.js";

const showFacts = (list, facts) =>
  fill(
    list,
    facts.filter(([, value]) => value),
    ([name, value]) => element("div", element("dt", name), element("dd", value)),
  );

function keptImages({ keep, lacking, budget, ...kept }) {
  if (keep === "nothing") return "none";
  const what = count(kept.count, keep === "files" ? "file" : "thumbnail");
  return `${what}, ${bytes(kept.bytes)}${budget ? ` of ${bytes(budget)}` : ""}${lacking ? `; ${number(lacking)} missing` : ""}`;
}

function sight(model) {
  const [list, progress] = [element("dl.facts", { id: "sight" }), relearningProgress(model)];
  const change = button("button", "Change", () => chooseSight(model));
  const why = element(
    "p.muted",
    "Changing these takes the files that the model learned from, and this server does not keep them.",
  );
  function show() {
    const { learning, bundle, inspection, images, relearning, samples } = model.info;
    const shown = { ...learning, image_size: bundle.image_size };
    const facts = Object.entries(SIGHT).filter(([name]) => name !== "method" || !inspection);
    showFacts(list, [
      ...facts.map(([name, [title, words]]) => [title, words(shown[name])]),
      ["Kept images", keptImages(images)],
    ]);
    why.hidden = images.keep === "files" || !samples;
    change.hidden = !model.may("admin") || Boolean(relearning) || !why.hidden;
    progress.show();
  }
  return { node: card("How it sees", change, progress.node, list, why), show };
}

function about(model) {
  const list = element("dl.facts");
  function show() {
    const { bundle, device, role, scope } = model.info;
    showFacts(list, [
      ["Network", bundle.backbone],
      ["Server", `${device}, in the role “${role}”`],
      ["Your scope", scope],
    ]);
  }
  return { node: card("About this model", element("a", { href: "docs" }, "API reference"), list), show };
}

export function settings(model) {
  const own = model.info.inspection ? ["false_reject_rate", "min_defect_area"] : ["target_precision"];
  const live = [...own, "unknown_rate", "class_prior", "keep"].map((name) => settingControl(model, name));
  const mayCompare = model.may("admin") && !model.info.inspection && model.info.images.keep === "files";
  const cards = [sight(model), mayCompare && comparison(model), classes(model), models(model), about(model)].filter(
    Boolean,
  );
  const show = () => Promise.all([...live, ...cards].map((part) => part.show()));
  const node = element(
    "div.stack",
    heading("Settings", "Every change appears in the history."),
    !model.may("admin") && element("p.callout", "Changing anything here needs a key with the admin scope."),
    card(
      "Answers",
      null,
      live.map((part) => part.node),
    ),
    cards.map((part) => part.node),
  );
  return { node, enter: show, polled: show };
}
