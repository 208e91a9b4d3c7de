import { element } from "../lib/dom.js";
import { heading } from "../parts/controls.js";
import { snapshots } from "./snapshots.js";
import { updates } from "./updates.js";

export function history(model) {
  const cards = [updates(model), model.may("admin") && snapshots(model)].filter(Boolean);
  const show = () => Promise.all(cards.map((each) => each.show()));
  const top = heading(
    "History",
    "Every change of the model is a version. Take back one batch, or go back to a snapshot.",
  );
  return {
    node: element(
      "div.stack",
      top,
      element(
        "div.history",
        cards.map(({ node }) => node),
      ),
    ),
    enter: show,
    changed: show,
  };
}
