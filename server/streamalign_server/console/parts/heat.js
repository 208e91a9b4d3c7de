// The heat map, on the scale of `streamalign predict --explain`.
import { element } from "../lib/dom.js";

const WARM = [255, 214, 0],
  HOT = [230, 20, 20],
  OPACITY = 0.55;
const SIDE = 192; // pixels that are computed; the browser stretches them over the image
const within = (value, low, high) => Math.min(Math.max(value, low), high);

/** Linear interpolation at `share` of the way along cells whose values lie at their centres. */
function along(cells, share, valueOf) {
  const place = within(share * cells.length - 0.5, 0, cells.length - 1),
    weight = place % 1;
  return (1 - weight) * valueOf(cells[Math.floor(place)]) + weight * valueOf(cells[Math.ceil(place)]);
}

/** The colour starts halfway from the usual patch to the peak. Only a peak above the threshold turns red. */
export function heatLayer(rows, threshold) {
  const sorted = rows.flat().sort((one, other) => one - other),
    peak = sorted.at(-1);
  const top = Math.max(peak, threshold ?? peak),
    bottom = (Math.min(sorted[sorted.length >> 1], top - 1) + top) / 2;
  const canBeRed = threshold == null || peak > threshold,
    pixels = new ImageData(SIDE, SIDE);
  for (let y = 0; y < SIDE; y++) {
    for (let x = 0; x < SIDE; x++) {
      const value = along(rows, (y + 0.5) / SIDE, (row) => along(row, (x + 0.5) / SIDE, Number));
      const heat = within((value - bottom) / (top - bottom), 0, 1);
      const colour = WARM.map((warm, channel) => warm + (HOT[channel] - warm) * heat * canBeRed);
      pixels.data.set([...colour, 255 * OPACITY * Math.min(2 * heat, 1)], 4 * (y * SIDE + x));
    }
  }
  const canvas = element("canvas", {
    width: SIDE,
    height: SIDE,
    role: "img",
    ariaLabel: "Heat map of where the part looks defective",
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
