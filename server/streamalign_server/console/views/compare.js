// The encoders and sizes, tried on the model's own images.
import { send } from "../lib/api.js";
import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, number, percent } from "../lib/format.js";
import { sentence } from "../lib/messages.js";
import { button, card, meter } from "../parts/controls.js";
import { SIGHT } from "../parts/sight.js";
import { offerRelearning } from "./relearn.js";

export function comparison(model) {
  const [list, state, about] = [element("ul.list.compared", { id: "compared" }), element("div"), element("p.muted")];
  const order = (text, options) =>
    button("button", text, () => send(`${model.path}/compare`, options).then(show), { hidden: true });
  const [start, stop] = [order("Compare", { json: {} }), order("Stop", { method: "DELETE" })];

  function row({ bundle, image_size, accuracy, margin, milliseconds, current, best, mayRelearn }) {
    const badges = [best && element("span.pill.good", "best"), current && element("span.pill", "in use")];
    const learning = { image_size, ...(bundle && { bundle }) };
    return element(
      "li",
      element(
        "p",
        element("b", SIGHT.bundle[1](bundle)),
        ` at ${image_size} px`,
        badges.map((badge) => badge && [" ", badge]),
      ),
      element(
        "small.muted",
        `${percent(accuracy)} ± ${percent(margin)} right · ${number(Math.ceil(milliseconds))} ms an image`,
      ),
      element(
        "div.row",
        mayRelearn && !current && button("button.small", "Relearn", () => offerRelearning(model, learning)),
      ),
    );
  }

  const show = inTurn(async () => {
    const { status, done, total, images, classes, rows, error } = await model.get("compare");
    const isRunning = status === "running";
    fill(
      list,
      rows.map((each) => ({ ...each, mayRelearn: !model.info.relearning })),
      row,
      (each) => `${each.bundle_id} ${each.image_size}`,
    );
    [start.hidden, stop.hidden] = [isRunning, !isRunning];
    put(
      state,
      isRunning && element("div.progress", "Comparing…", meter(total ? done / total : 0)),
      error && element(status === "failed" ? "p.callout.bad" : "p.callout.warn", sentence(error)),
    );
    put(
      about,
      rows.length
        ? `Tried on ${count(images, "kept image")} in ${count(classes, "class", "classes")}, each left out with its near-copies.`
        : "No encoder is best for all images. This tries each on the model's kept images, and changes nothing.",
    );
  });

  return { node: card("Which encoder suits these images", element("div.row", start, stop), state, list, about), show };
}
