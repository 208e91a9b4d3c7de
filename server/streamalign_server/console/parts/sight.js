// The stored settings that say how a model sees, as words and as fields.
import { element } from "../lib/dom.js";
import { field, select } from "./controls.js";

const DEFAULT = "the server's own";
const BUNDLES = {
  small: "small: the quickest",
  base: "base: larger and slower",
  siglip: "siglip: for photos, and reads class names",
};

export const SIGHT = {
  bundle: ["Encoder", (name) => name ?? DEFAULT],
  image_size: ["Image size", (size) => (size ? `${size} px` : "the usual")],
  method: ["Method", String],
  region: ["Region", (box) => box?.join(", ") ?? "the whole image"],
  white_level: ["White level", (level) => String(level ?? "from each file")],
};

export const sightInWords = (learning) =>
  Object.entries(SIGHT)
    .filter(([name]) => name in learning)
    .map(([name, [title, words]]) => `${title.toLowerCase()}: ${words(learning[name])}`)
    .join(", ");

/** `read()` gives `{bundle, image_size}`. Another encoder begins at its usual size. */
export function encoderFields(bundles, { bundle, image_size }) {
  const size = element("input", { type: "number", min: 1, placeholder: "The usual", value: image_size ?? "" });
  const texts = Object.fromEntries(bundles.map((name) => [name, Object.hasOwn(BUNDLES, name) ? BUNDLES[name] : name]));
  const first = bundle ?? "",
    onchange = () => (size.value = menu.value === first ? (image_size ?? "") : "");
  const menu = select({ [first]: bundle ?? DEFAULT, ...texts }, first, { onchange });
  function read() {
    if (!size.validity.valid) throw new Error("Give the image size as a whole number of pixels, or leave it empty.");
    return { bundle: menu.value || null, image_size: size.value ? size.valueAsNumber : null };
  }
  const hint =
    "The side of a square with as many pixels as the model sees. Twice the side takes four times as long, and shows finer detail.";
  return { nodes: [field("Encoder", menu), field("Image size", size, hint)], read };
}
