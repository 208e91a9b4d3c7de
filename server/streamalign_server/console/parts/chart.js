import { drawing } from "../lib/dom.js";

const FEWEST_STEPS = 9; // so that the first few values do not stretch over the whole width

/** A line that ends at the right edge. The last of `ticks` is the top, and the one at `limit` is dashed. */
export function chart(title, values, ticks, format, limit) {
  const y = (value) => 100 - (100 * value) / ticks.at(-1);
  const steps = Math.max(values.length - 1, FEWEST_STEPS);
  const points = values.map((value, index) => [100 - (100 * (values.length - 1 - index)) / steps, y(value)]);
  const grid = ticks.map((tick) => [
    drawing("line", { x1: 0, x2: "100%", y1: `${y(tick)}%`, y2: `${y(tick)}%`, class: tick === limit ? "limit" : "" }),
    drawing("text", { x: -8, y: `${y(tick)}%`, dy: 4 }, format(tick)),
  ]);
  const line = points.length > 0 && [
    drawing(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      drawing("polygon", { points: `${points[0][0]},100 ${points.join(" ")} 100,100` }),
      drawing("polyline", { points: points.join(" ") }),
    ),
    drawing("circle", { cx: "100%", cy: `${points.at(-1)[1]}%`, r: 3.5 }),
  ];
  return drawing("svg", { class: "chart", role: "img", "aria-label": title }, grid, line);
}
