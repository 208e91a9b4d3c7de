// Chosen images wait in sets, each with its label. Teach hands the sets to the queue, and leaves room for the next.
import { element, fillWith, put } from "../lib/dom.js";
import { labelAt, suggestLabel } from "../lib/folders.js";
import { count, number } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { button, form, heading, labelInput } from "../parts/controls.js";
import { dropZone } from "../parts/drop.js";
import { icon } from "../parts/icons.js";
import { notify } from "../parts/notices.js";
import { filePicture } from "../parts/pictures.js";
import { lessons } from "./lessons.js";
import { addNames } from "./names.js";

const FIRST_SHOWN = 20;
const SCHEMES = {
  "the folders, with parents where names repeat": suggestLabel,
  "the folders alone": (folder) => labelAt(folder, 1),
  "the folders' parents": (folder) => labelAt(folder, 2).split(" > ")[0],
  "parent > folder": (folder) => labelAt(folder, 2),
};
const identity = ({ file, folder }) => JSON.stringify([folder, file.name, file.size, file.lastModified]);

class PictureSet {
  pictures = [];
  #most = FIRST_SHOWN;
  #tiles = element("div.tray");
  #summary = element("span.muted");
  #more = button("button.small", "", () => {
    this.#most = Infinity;
    this.show();
  });
  #clear = button("button.quiet.small", "Remove all", () => this.keep([]));

  /** `folder` is where the pictures came from, and `problem` why they came back. */
  constructor(onChange, { folder, problem, ...input }) {
    Object.assign(this, { onChange, folder, input: labelInput(input) });
    const top = element("div.row", this.input, this.#summary, this.#clear);
    this.input.oninput = () => (this.isTyped = true);
    this.node = element(
      "div.set",
      problem && element("p.callout.bad", { role: "alert" }, problem),
      top,
      this.#tiles,
      this.#more,
    );
  }

  keep(pictures) {
    this.pictures = pictures;
    this.show();
    this.onChange();
  }

  #tile = (picture) => {
    const remove = () => this.keep(this.pictures.filter((each) => each !== picture));
    const cross = button("button.remove", icon("close"), remove, { ariaLabel: `Remove ${picture.file.name}` });
    return element(
      "figure",
      { title: picture.file.name },
      filePicture(picture.file),
      element("figcaption", picture.file.name),
      cross,
    );
  };

  show() {
    const total = this.pictures.length;
    fillWith(this.#tiles, this.pictures.slice(0, this.#most), this.#tile);
    put(this.#summary, total ? count(total, "image") : "No images chosen", this.folder && ` from ${this.folder}`);
    put(this.#more, `Show all ${number(total)}`);
    [this.#more.hidden, this.#clear.hidden] = [total <= this.#most, !total];
  }
}

export function teach(model) {
  const list = element("div.sets"),
    total = element("span.muted");
  const loose = new PictureSet(show, { id: "teach-label" });
  let others = [];
  const sets = () => [loose, ...others],
    folders = () => others.filter((set) => set.folder);
  const scheme = element(
    "select",
    { onchange: suggestLabels },
    Object.keys(SCHEMES).map((text) => element("option", text)),
  );
  const naming = element("label.row.naming", element("span", "Classes are"), scheme);

  function suggestLabels() {
    const paths = folders().map(({ folder }) => folder);
    for (const set of folders()) if (!set.isTyped) set.input.value = SCHEMES[scheme.value](set.folder, paths);
  }

  function show() {
    others = others.filter((set) => set.pictures.length);
    // Images that come back must not take away the field in which the next label is being typed.
    const isInUse = loose.pictures.length || loose.input.value || document.activeElement === loose.input;
    fillWith(list, isInUse || !others.length ? sets() : others, (set) => set.node);
    naming.hidden = !folders().some(({ folder }) => labelAt(folder, 2) !== labelAt(folder, 1));
    const chosen = sets().reduce((sum, set) => sum + set.pictures.length, 0);
    put(total, others.length > 0 && `${count(chosen, "image")} in all`);
  }

  function newSet(options) {
    others.push(new PictureSet(show, options));
    return others.at(-1);
  }

  function take(pictures) {
    const chosen = new Set(sets().flatMap((set) => set.pictures.map(identity)));
    const fresh = pictures.filter((picture) => !chosen.has(identity(picture)));
    if (fresh.length < pictures.length)
      notify(`${count(pictures.length - fresh.length, "image was", "images were")} chosen already.`, "warn");
    for (const [folder, found] of Map.groupBy(fresh, (picture) => picture.folder)) {
      const set = folder ? newSet({ folder }) : loose;
      set.keep([...set.pictures, ...found]);
    }
    suggestLabels();
  }

  const queue = lessons(model, (pictures, label, problem) => newSet({ value: label, problem }).keep(pictures));

  function submit() {
    const ready = sets()
      .filter((set) => set.pictures.length)
      .map((set) => [set, checkLabel(set.input)]);
    if (!ready.length) throw new Error("Choose some images first.");
    for (const [set, label] of ready) {
      queue.add(set.pictures, label);
      set.input.value = "";
      set.keep([]);
    }
  }

  loose.keep([]);
  const summary = model.info.inspection
    ? `Good parts go under “${model.info.inspection.good[0]}”, and each kind of defect under a label of its own.`
    : "A new label makes a new class. The model learns each image once, and predicts with it at once.";
  const zone = dropZone(
    "teach-drop",
    "Drop images or folders here",
    "Each folder becomes a class, under a label that you can change.",
    take,
  );
  const chosen = form(
    "form.card",
    submit,
    { id: "teach-form" },
    naming,
    list,
    element("div.row.end", total, element("button.primary", "Teach")),
  );
  return {
    node: element(
      "div.stack",
      heading("Teach", summary, !model.info.inspection && button("button", "Add by name", () => addNames(model))),
      zone,
      chosen,
      queue.node,
    ),
    hasUnsent: () => queue.isBusy() || sets().some((set) => set.pictures.length),
  };
}
