// Pictures load when they scroll into view. The server's are fetched, since an img element cannot send a key.
import { element } from "../lib/dom.js";
import { icon } from "./icons.js";

const AT_ONCE = 4; // of a browser's six connections, so that pictures never hold up an action
const RETRY_MS = 5000;
const sources = new WeakMap(),
  waiting = [];
let loading = 0;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      waiting.push(target);
    }
    loadMore();
  },
  { rootMargin: "300px" },
);

function loadMore() {
  while (loading < AT_ONCE && waiting.length) {
    const frame = waiting.shift();
    if (!frame.isConnected) {
      watcher.observe(frame);
      continue;
    }
    loading++;
    load(frame).finally(() => {
      loading--;
      loadMore();
    });
  }
}

const imageAt = (src, alt) =>
  new Promise((resolve, reject) => {
    const image = element("img", { src, alt, decoding: "async", onload: () => resolve(image), onerror: reject });
    image.draggable = false;
  });

/** Rejects if the browser cannot show it, as with most TIFF and HEIC files. */
export function imageOf(file) {
  const src = URL.createObjectURL(file);
  return imageAt(src, file.name).finally(() => URL.revokeObjectURL(src));
}

async function load(frame) {
  try {
    frame.append(await sources.get(frame)());
  } catch (error) {
    if (error.status === 0 || error.status >= 500) return void setTimeout(() => watcher.observe(frame), RETRY_MS);
    frame.append(icon("samples"));
    frame.title = "No picture";
  }
  frame.ariaBusy = null;
}

function picture(source) {
  const frame = element("span.picture", { ariaBusy: "true" });
  sources.set(frame, source);
  watcher.observe(frame);
  return frame;
}

/** A held image or a sample at its own resolution, as a file. */
export const heldFile = (model, { id, name }) => fullFile(model, `review/${id}/image`, {}, name);
export const sampleFile = (model, { id, name }) => fullFile(model, "samples/image", { id }, name);

async function fullFile(model, path, query, name) {
  return new File([await model.getBlob(path, { query: { ...query, size: "full" } })], name ?? "picture");
}

export const filePicture = (file) => picture(() => imageOf(file));
/** `layers` lie exactly over the image. */
export const heldPicture = (model, { id, name }, layers = []) =>
  picture(async () => {
    const image = await imageAt(await model.getDataUrl(`review/${id}/image`), name ?? ""),
      frame = element("span.frame", image, layers);
    frame.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    return frame;
  });

export const samplePicture = (model, { id, name }) =>
  model.info.images.keep !== "nothing" && model.may("learn")
    ? picture(async () => imageAt(await model.getDataUrl("samples/image", { id }), name ?? ""))
    : element("span.picture", { title: "No picture" }, icon("samples"));
