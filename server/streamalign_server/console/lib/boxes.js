// A place is [x, y] and a box is [left, top, right, bottom], all in shares of the image.

export const within = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);

export const boxBetween = (...places) => {
  const [xs, ys] = [0, 1].map((axis) => places.map((place) => within(place[axis])));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
};

/** It keeps its size, and stops at the image's edge. */
export function moved([left, top, right, bottom], [x, y]) {
  [x, y] = [within(x, -left, 1 - right), within(y, -top, 1 - bottom)];
  return boxBetween([left + x, top + y], [right + x, bottom + y]);
}

/** Its far corner moves, and never past the near one. */
export function resized([left, top, right, bottom], [x, y]) {
  const edge = (near, far, step) => (far + step > near ? within(far + step) : far);
  return [left, top, edge(left, right, x), edge(top, bottom, y)];
}

export function placeOn(node, [left, top, right, bottom]) {
  const shares = { left, top, width: right - left, height: bottom - top };
  for (const [name, share] of Object.entries(shares)) node.style[name] = `${100 * share}%`;
  return node;
}

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
