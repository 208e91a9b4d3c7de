import { drawing } from "../lib/dom.js";

const FEWEST_STEPS = 9; // so that the first few values do not stretch over the whole width

/** The stretches of points between those that have no value. */
function runsOf(points) {
  const runs = [[]];
  for (const point of points) point ? runs.at(-1).push(point) : runs.push([]);
  return runs.filter((run) => run.length);
}

/** A line that ends at the right edge, with a gap for each null. `ticks` go upwards, and the one at `limit` is dashed. */
export function chart(title, values, ticks, format, limit) {
  const y = (value) => (100 * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);
  const steps = Math.max(values.length - 1, FEWEST_STEPS);
  const runs = runsOf(
    values.map((value, index) => value != null && [100 - (100 * (values.length - 1 - index)) / steps, y(value)]),
  );
  const grid = ticks.map((tick) => [
    drawing("line", { x1: 0, x2: "100%", y1: `${y(tick)}%`, y2: `${y(tick)}%`, class: tick === limit ? "limit" : "" }),
    drawing("text", { x: -8, y: `${y(tick)}%`, dy: 4 }, format(tick)),
  ]);
  const lines = runs.map((run) => [
    drawing("polygon", { points: `${run[0][0]},100 ${run.join(" ")} ${run.at(-1)[0]},100` }),
    drawing("polyline", { points: run.join(" ") }),
  ]);
  return drawing(
    "svg",
    { class: "chart", role: "img", "aria-label": title },
    grid,
    drawing("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, lines),
    runs.map((run) => drawing("circle", { cx: `${run.at(-1)[0]}%`, cy: `${run.at(-1)[1]}%`, r: 3.5 })),
  );
}
