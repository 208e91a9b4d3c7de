// Sending many files: in batches that the server takes, and without those that it or the browser cannot read.
import { withoutRefused } from "./api.js";

const BATCH_IMAGES = 32,
  BATCH_BYTES = 32 << 20,
  PART_OVERHEAD_BYTES = 2048;
const isAboutTheFile = (code) => !/label|classes/.test(code);

/** At least one picture. */
function firstBatch(pictures, { max_images, max_body_bytes }) {
  let room = Math.min(BATCH_BYTES, max_body_bytes);
  const fits = ({ file }, index) => (room -= file.size + PART_OVERHEAD_BYTES) >= 0 || index === 0;
  return pictures.slice(0, Math.min(BATCH_IMAGES, max_images)).filter(fits);
}

// A file that was moved after it was chosen would fail its whole batch, as if the server were down.
const isReadable = ({ file }) =>
  file
    .slice(0, 1)
    .arrayBuffer()
    .then(
      () => true,
      () => false,
    );

/** Gives `{answer, sent}`. Each picture of the batch is among `sent`, or went to `leaveOut(picture, problem)`. */
export async function sendFirstBatch(pictures, limits, send, leaveOut) {
  const batch = [];
  for (const picture of firstBatch(pictures, limits)) {
    if (picture.file.size + PART_OVERHEAD_BYTES > limits.max_body_bytes) leaveOut(picture, { code: "body_too_large" });
    else if (await isReadable(picture)) batch.push(picture);
    else leaveOut(picture, { detail: "this file has been moved or changed since it was chosen" });
  }
  return withoutRefused(batch, send, isAboutTheFile, leaveOut);
}
