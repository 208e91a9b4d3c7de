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

/** Rejects if the browser cannot show it, as with most TIFF and HEIC files. */
export function imageOf(blob, alt) {
  const src = URL.createObjectURL(blob);
  return new Promise((resolve, reject) => {
    element("img", {
      src,
      alt,
      decoding: "async",
      draggable: false,
      onload: ({ target }) => resolve(target),
      onerror: reject,
    });
  }).finally(() => URL.revokeObjectURL(src));
}

async function load(frame) {
  const { source, alt } = sources.get(frame);
  try {
    frame.append(await imageOf(await source(), alt));
  } catch (error) {
    if (error.status === 0 || error.status >= 500) return void setTimeout(() => watcher.observe(frame), RETRY_MS);
    frame.append(icon("samples"));
    frame.title = "No picture";
  }
  frame.ariaBusy = null;
}

function picture(source, alt) {
  const frame = element("span.picture", { ariaBusy: "true" });
  sources.set(frame, { source, alt });
  watcher.observe(frame);
  return frame;
}

export const filePicture = (file) => picture(() => file, file.name);
export const heldPicture = (model, { id, name }) => picture(() => model.getBlob(`review/${id}/image`), name ?? "");
export const samplePicture = (model, { id, name }) =>
  model.info.thumbnails && model.may("learn")
    ? picture(() => model.getBlob("samples/image", { query: { id } }), name ?? "")
    : element("span.picture", { title: "No picture" }, icon("samples"));
