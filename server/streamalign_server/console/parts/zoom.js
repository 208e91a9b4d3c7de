// A picture that zooms and pans, by wheel, two fingers or keys. What is put in its `sheet` moves with it.
import { ARROWS, within } from "../lib/boxes.js";
import { element } from "../lib/dom.js";

const MOST_SCREEN_PIXELS = 16, // for one pixel of the image
  STEP = 1.5,
  DRAG_PX = 4;
const mean = (points) => [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
const distance = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);
const pointOf = ({ clientX, clientY }) => [clientX, clientY];

export class Zoom {
  /** Given the place and the node at which a drag began, it may take the drag over with `{move(place), cancel()}`. */
  onDrag = () => null;
  #zoom = 1; // at which the whole picture fits
  #centre = [0.5, 0.5];
  #pointers = new Map();
  #press = null;

  constructor(image) {
    this.image = image;
    this.sheet = element("div.sheet", image);
    const ariaLabel = "Picture. Plus and minus zoom, and the arrow keys move it";
    this.node = element("div.zoom", { tabIndex: 0, role: "group", ariaLabel }, this.sheet);
    Object.assign(this.node, {
      onpointerdown: (event) => this.#down(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: (event) => this.#up(event),
      onpointercancel: (event) => this.#up(event),
      onpointerleave: (event) => this.#up(event),
      onkeydown: (event) => this.#key(event),
      onwheel: (event) => {
        event.preventDefault();
        this.by(STEP ** -within(event.deltaY / 100, -1, 1), pointOf(event));
      },
    });
    new ResizeObserver(() => this.#draw()).observe(this.node);
  }

  get #room() {
    return [this.node.clientWidth, this.node.clientHeight];
  }

  /** Screen pixels for one of the image, when it fits. */
  get #fit() {
    return Math.min(this.#room[0] / this.image.naturalWidth, this.#room[1] / this.image.naturalHeight);
  }

  get #size() {
    return [this.image.naturalWidth, this.image.naturalHeight].map((side) => side * this.#fit * this.#zoom);
  }

  /** The shares of the picture's width and height that are on the screen, and their centre. */
  get view() {
    return { centre: this.#centre, span: this.#size.map((side, axis) => Math.min(this.#room[axis] / side, 1)) };
  }

  #draw() {
    if (!this.#fit) return;
    const [{ span }, size] = [this.view, this.#size];
    this.#centre = this.#centre.map((share, axis) => within(share, span[axis] / 2, 1 - span[axis] / 2));
    const [left, top] = size.map((side, axis) => this.#room[axis] / 2 - side * this.#centre[axis]);
    for (const [name, pixels] of Object.entries({ left, top, width: size[0], height: size[1] }))
      this.sheet.style[name] = `${pixels}px`;
  }

  placeOf([x, y]) {
    const { left, top, width, height } = this.sheet.getBoundingClientRect();
    return [(x - left) / width, (y - top) / height];
  }

  #show(zoom, centre) {
    [this.#zoom, this.#centre] = [within(zoom, 1, Math.max(MOST_SCREEN_PIXELS / this.#fit, 1)), centre];
    this.#draw();
  }

  /** What is under `point` stays under it. */
  by(factor, point) {
    const [fixed, centre, before] = [point ? this.placeOf(point) : this.#centre, this.#centre, this.#zoom];
    this.#show(before * factor, centre);
    this.#show(
      this.#zoom,
      fixed.map((share, axis) => share + ((centre[axis] - share) * before) / this.#zoom),
    );
  }

  closer = () => this.by(STEP);
  farther = () => this.by(1 / STEP);
  whole = () => this.#show(1, [0.5, 0.5]);

  /** With room around it, and no closer than four screen pixels for one. */
  to([left, top, right, bottom]) {
    const zooms = [right - left, bottom - top].map(
      (share, axis) => (this.#zoom * this.#room[axis]) / (3 * share * this.#size[axis]),
    );
    this.#show(Math.min(...zooms, 4 / this.#fit), [(left + right) / 2, (top + bottom) / 2]);
  }

  #pan(pixels) {
    this.#show(
      this.#zoom,
      this.#centre.map((share, axis) => share - pixels[axis] / this.#size[axis]),
    );
  }

  #down(event) {
    this.#pointers.set(event.pointerId, pointOf(event));
    this.#press?.drag?.cancel(); // a second finger means that the first began a pinch
    const isAlone = this.#pointers.size === 1 && event.button === 0;
    this.#press = isAlone ? { point: pointOf(event), target: event.target } : null;
  }

  #move(event) {
    if (!this.#pointers.has(event.pointerId)) return;
    const [point, press] = [pointOf(event), this.#press];
    if (press && press.drag === undefined) {
      if (distance(point, press.point) < DRAG_PX) return; // so far it is a click
      press.drag = this.onDrag(this.placeOf(press.point), press.target);
    }
    this.node.setPointerCapture(event.pointerId);
    const before = [...this.#pointers.values()],
      after = [...this.#pointers.set(event.pointerId, point).values()];
    if (press?.drag) return press.drag.move(this.placeOf(point));
    this.#pan(mean(after).map((value, axis) => value - mean(before)[axis]));
    if (after.length === 2) this.by(distance(...after) / Math.max(distance(...before), 1), mean(after));
  }

  #up(event) {
    if (this.#pointers.delete(event.pointerId)) this.#press = null;
  }

  #key(event) {
    const arrow = ARROWS[event.key],
      zoom = { "+": this.closer, "=": this.closer, "-": this.farther, 0: this.whole }[event.key];
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || !(arrow || zoom)) return;
    event.preventDefault();
    if (arrow) this.#pan(arrow.map((sign, axis) => (-sign * this.#room[axis]) / 8));
    else zoom();
  }
}
