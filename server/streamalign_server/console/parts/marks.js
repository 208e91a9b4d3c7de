// The marks on a zoomed picture: drawn and moved by a drag, or added and moved by keys.
import { ARROWS, boxBetween, moved, placeOn, resized } from "../lib/boxes.js";
import { drawing, element, fillWith } from "../lib/dom.js";

const NEW_SHARE = 0.2, // of the view, for a box that a key adds
  KEY_SHARE = 0.02;

/** Polygons and masks come from other tools. They can be seen and removed. */
function shapeOf({ polygon, mask }) {
  if (mask) return element("img.shape", { src: `data:image/png;base64,${mask}`, alt: "" });
  return drawing(
    "svg",
    { class: "shape", viewBox: "0 0 1 1", preserveAspectRatio: "none" },
    drawing("polygon", { points: polygon.join(" ") }),
  );
}

export class Marks {
  isDrawing = true; // otherwise a drag moves the picture
  #layer = element("div.layer");
  #nodes = new WeakMap();

  /** `all` is in the API's form. `onChange` is called after each edit. */
  constructor(zoom, all, onChange) {
    Object.assign(this, { zoom, all: structuredClone(all), onChange });
    zoom.sheet.append(this.#layer);
    zoom.onDrag = (start, target) => this.#drag(start, target);
    this.#draw();
  }

  #draw() {
    fillWith(this.#layer, this.all, (mark) => this.#nodeOf(mark));
    this.all.forEach((mark, index) => {
      const node = this.#nodes.get(mark);
      node.dataset.number = index + 1;
      if (node.matches(".mark"))
        placeOn(node, mark.box).ariaLabel = `Mark ${index + 1}. Arrow keys move it, with Shift they resize it`;
    });
  }

  #keep(all) {
    this.all = all;
    this.#draw();
    this.onChange();
  }

  #nodeOf(mark) {
    const onkeydown = (event) => this.#key(event, mark);
    const node =
      mark.polygon || mark.mask
        ? shapeOf(mark)
        : element("div.mark", { tabIndex: 0, role: "group", onkeydown }, element("span.handle"));
    this.#nodes.set(mark, node);
    return node;
  }

  add(mark) {
    this.#keep([...this.all, mark]);
    return mark;
  }

  remove = (mark) => this.#keep(this.all.filter((each) => each !== mark));
  focus = (mark) => this.#nodes.get(mark).focus({ preventScroll: true });

  #reshape(mark, box) {
    mark.box = box;
    this.#keep(this.all);
  }

  addAtCentre() {
    const { centre, span } = this.zoom.view;
    const corner = (sign) => centre.map((share, axis) => share + (sign * NEW_SHARE * span[axis]) / 2);
    this.focus(this.add({ box: boxBetween(corner(-1), corner(1)) }));
  }

  #drag(start, target) {
    const held = this.all.find((mark) => this.#nodes.get(mark).contains(target));
    if (held) {
      const [{ box }, edit] = [held, target.matches(".handle") ? resized : moved];
      return {
        move: (place) => this.#reshape(held, edit(box, [place[0] - start[0], place[1] - start[1]])),
        cancel: () => this.#reshape(held, box),
      };
    }
    if (!this.isDrawing) return null;
    let mark = null;
    return {
      move: (place) => {
        const box = boxBetween(start, place);
        if (box[0] < box[2] && box[1] < box[3]) this.#reshape((mark ??= this.add({ box })), box);
      },
      cancel: () => this.remove(mark),
    };
  }

  #key(event, mark) {
    const step = ARROWS[event.key]?.map((sign, axis) => sign * KEY_SHARE * this.zoom.view.span[axis]);
    if (step) this.#reshape(mark, (event.shiftKey ? resized : moved)(mark.box, step));
    else if (event.key === "Delete" || event.key === "Backspace") {
      this.zoom.node.focus();
      this.remove(mark);
    } else return;
    event.preventDefault();
  }
}
