// The predictions that programs ask for, as they come.
import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, date, number } from "../lib/format.js";
import { link } from "../lib/routes.js";
import { button, empty, heading, labelInput } from "../parts/controls.js";
import { settingControl } from "../parts/setting.js";
import { keptTile } from "./kept.js";
import { yieldOverTime } from "./yield.js";

const PAGE = 24;
const VERDICTS = { All: null, Rejects: "reject", Passes: "pass" };
const GAPS = { room: "went to make room", age: "went for their age", unrecorded: "could not be kept" };

const gap = ({ reason, count: many, since, until }) =>
  element(
    reason === "unrecorded" ? "p.callout.warn" : "p.muted",
    `${count(many, "prediction")} from ${date(since)} to ${date(until)} ${GAPS[reason]}.`,
  );

export function line(model) {
  let filter = {},
    shown = [];
  const go = (changes) => (location.hash = link(model, "line", { ...filter, until: null, ...changes }));
  const [grid, pages, nothing, gaps] = [
    element("ul.tiles.kept", { id: "kept" }),
    element("div.row.pager"),
    element("div"),
    element("div.stack"),
  ];
  const [total, state] = [element("span.muted", { id: "kept-count" }), element("span.pill", { id: "line-state" })];
  const tabs = Object.keys(VERDICTS).map((text) => element("a", text));
  const byLabel = labelInput({
    type: "search",
    ariaLabel: "Predicted label",
    placeholder: "Any label",
    onchange: () => go({ label: byLabel.value.trim() }),
    oninput: () => byLabel.value || byLabel.onchange(),
  });
  const [counts, keep] = [yieldOverTime(model), settingControl(model, "keep", () => polled().catch(() => {}))];
  const setting = element("section.card", keep.node);

  function whyNone() {
    if (filter.verdict || filter.label || filter.until) return empty("line", "Nothing matches", "");
    const advice =
      model.info.learning.keep === "asked"
        ? "Choose above what to record. Parts then appear here as programs send them."
        : ["Parts appear here as programs send them, such as ", element("code", "streamalign watch"), "."];
    return empty("line", "Nothing is on record yet", advice);
  }

  const load = inTurn(async () => {
    const asked = filter,
      page = await model.get("predictions", { ...asked, limit: PAGE });
    if (asked !== filter) return;
    shown = page.predictions;
    fill(
      grid,
      shown,
      (kept) => keptTile(model, kept, load),
      ({ id }) => id,
    );
    put(total, `${number(page.total)} on record${filter.until ? ` before ${date(filter.until)}` : ""}`);
    fill(nothing, shown.length ? [] : [[filter, model.info.learning.keep]], whyNone);
    fill(gaps, page.gaps, gap);
    fill(pages, [[filter, page.next_offset != null]], ([{ until }, hasMore]) =>
      element(
        "div.row",
        until && button("button", "Latest", () => go({})),
        hasMore && button("button", "Older", () => go({ until: shown.at(-1).time })),
      ),
    );
  });

  // Tiles stay where they are while someone may be about to press one.
  const isHeld = () =>
    (matchMedia("(hover: hover)").matches && grid.matches(":hover")) || grid.matches(":has(:focus-visible)");

  function showCounts() {
    const isCounting = model.info.learning.keep !== "asked",
      [text, tone] = filter.until ? ["earlier", ""] : isHeld() ? ["paused", "warn"] : ["live", "good"];
    Object.assign(state, { textContent: text, className: `pill ${tone}` });
    counts.node.hidden = !isCounting;
    setting.classList.toggle("last", isCounting);
    keep.show();
    return isCounting && counts.show();
  }

  const polled = async () => document.hidden || Promise.all([showCounts(), isHeld() || load()]);

  function enter(query) {
    filter = Object.fromEntries(["verdict", "label", "until"].map((name) => [name, query.get(name)]));
    byLabel.value = filter.label ?? "";
    Object.values(VERDICTS).forEach((verdict, index) => {
      tabs[index].href = link(model, "line", { label: filter.label, verdict });
      tabs[index].ariaCurrent = verdict === filter.verdict ? "true" : null;
    });
    return Promise.all([showCounts(), load()]);
  }

  const toCsv = () => model.download("predictions.csv", `${model.name}.csv`, filter);
  const summary = "What programs ask the model, as it comes. Open a picture to correct its answer.";
  return {
    node: element(
      "div.stack",
      heading("Line", summary, button("button", "Export CSV", toCsv)),
      counts.node,
      setting,
      element("div.row.filters", model.info.inspection && element("div.tabs", tabs), byLabel, total, state),
      grid,
      nothing,
      pages,
      gaps,
    ),
    enter,
    polled,
  };
}
