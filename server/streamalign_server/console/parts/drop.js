// Taking in images: dropped or chosen, as files or whole folders.
import { randomId } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";
import { notify } from "./notices.js";

const IMAGE_NAME = /\.(jpe?g|jfif|png|tiff?|bmp|gif|webp|avif|hei[cf]|jp2|p[bgpn]m)$/i;
const isHidden = (name) => name.startsWith(".") || name === "__MACOSX";

async function filesUnder(entry) {
  if (entry.isFile)
    return [{ file: await new Promise((...ends) => entry.file(...ends)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader(),
    children = [];
  // A reader gives a hundred entries at a time.
  for (let more; (more = await new Promise((...ends) => reader.readEntries(...ends))).length;) children.push(...more);
  return (await Promise.all(children.map(filesUnder))).flat();
}

async function dropped({ items }) {
  // Every item is opened before the first await, after which the browser withdraws them.
  const found = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry(),
        file = item.getAsFile();
      return entry?.isDirectory ? filesUnder(entry) : { file, path: file.name };
    });
  return (await Promise.all(found)).flat();
}

/** Loose files are the server's to judge. Of a folder, only what is named like an image counts. */
function picturesAmong(found) {
  const visible = found.filter(({ path }) => !path.includes("/") || !path.split("/").some(isHidden));
  const images = visible.filter(
    ({ file, path }) => !path.includes("/") || file.type.startsWith("image/") || IMAGE_NAME.test(path),
  );
  if (!images.length) notify("There are no images in that.", "warn");
  else if (images.length < visible.length)
    notify(
      `Left out ${count(visible.length - images.length, "file that is not an image", "files that are not images")}.`,
      "warn",
    );
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  return images
    .sort((one, other) => compare(one.path, other.path))
    .map(({ file, path }) => ({ file, id: randomId(), folder: path.split("/").slice(0, -1).join("/") }));
}

/** `take` gets `[{file, id, folder}]`, where `folder` is "" for a loose file. */
export function dropZone(id, title, hint, take) {
  function chooser(text, properties) {
    const input = element("input", { type: "file", multiple: true, hidden: true, ...properties });
    input.onchange = () => {
      const found = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
      input.value = "";
      take(picturesAmong(found));
    };
    return [input, button("button", text, () => input.click())];
  }
  const choosers = [
    chooser("Choose images", { accept: "image/*,.tif,.tiff,.heic,.heif,.pgm,.ppm" }),
    chooser("Choose a folder", { webkitdirectory: true }),
  ];
  const zone = element(
    "div.drop",
    { id },
    icon("teach"),
    element("div", element("b", title), element("p.muted", hint)),
    element("div.row", choosers),
  );
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    dropped(dataTransfer).then(
      (found) => take(picturesAmong(found)),
      () => notify("The browser could not read that. Try the buttons instead.", "bad"),
    );
  };
  return zone;
}
