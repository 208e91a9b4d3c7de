// Where a part looks defective: its regions, and the heat map on the scale of `streamalign predict --explain`.
import { placeOn, within } from "../lib/boxes.js";
import { element } from "../lib/dom.js";

const WARM = [255, 214, 0],
  HOT = [230, 20, 20],
  OPACITY = 0.55;
const CELL_PX = 4; // that are computed along each cell; the browser stretches them over the image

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
  const canBeRed = threshold == null || peak > threshold;
  const [width, height] = [CELL_PX * rows[0].length, CELL_PX * rows.length],
    pixels = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const value = along(rows, (y + 0.5) / height, (row) => along(row, (x + 0.5) / width, Number));
      const heat = within((value - bottom) / (top - bottom));
      const colour = WARM.map((warm, channel) => warm + (HOT[channel] - warm) * heat * canBeRed);
      pixels.data.set([...colour, 255 * OPACITY * Math.min(2 * heat, 1)], 4 * (y * width + x));
    }
  }
  const canvas = element("canvas", {
    width,
    height,
    role: "img",
    ariaLabel: "Heat map of where the part looks defective",
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

/** "empty", "blurred" and the like, for a region that is a fault of the whole frame. */
export const frameFault = ({ label }) => label.match(/^frame: (.*)/)?.[1];

export function regionBox(node, { box }, letter = "") {
  node.classList.add("region");
  node.dataset.number = letter;
  return placeOn(node, box);
}
