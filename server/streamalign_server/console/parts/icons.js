import { drawing } from "../lib/dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
// Strokes on a grid of 24.
const PATHS = {
  overview: "M4 4h6v9H4zM14 4h6v5h-6zM14 13h6v7h-6zM4 17h6v3H4z",
  teach: "M12 15V4M7.5 8.5 12 4l4.5 4.5M4 14v6h16v-6",
  predict: `M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4${ring(12, 12, 3)}`,
  line: `M3 9h6V4H3zM13 9h6V4h-6zM6.5 13h11a3.5 3.5 0 0 1 0 7h-11a3.5 3.5 0 0 1 0-7${ring(7, 16.5, 0.5)}${ring(17, 16.5, 0.5)}`,
  review: "M4 13l2.5-8h11l2.5 8v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  samples: `M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4${ring(15.5, 9.5, 0.6)}`,
  history: `${ring(12, 12, 8.5)}M12 7.5V12l3 2`,
  settings: `M4 7h9M18 7h2M4 17h2M11 17h9${ring(15.5, 7, 2.5)}${ring(8.5, 17, 2.5)}`,
  lock: "M5.5 11h13v9h-13zM8.5 11V7.5a3.5 3.5 0 0 1 7 0V11",
  zoom: `${ring(10.5, 10.5, 6)}M15 15l5 5`,
  question: "M8.5 9a3.5 3.5 0 1 1 5 3.2c-1 .5-1.5 1.2-1.5 2.3M12 18.5v.1",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
};

export const icon = (name) =>
  drawing("svg", { viewBox: "0 0 24 24", class: "icon", "aria-hidden": true }, drawing("path", { d: PATHS[name] }));
