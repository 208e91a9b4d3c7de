// The API's errors are written for programmers. These are for the person at the screen.

const BY_CODE = {
  unauthorized: "The server does not accept this key.",
  forbidden: "Your key does not allow this. Sign out, and use one with a wider scope.",
  no_classes: "The model knows no classes yet. Teach it a few images first.",
  no_such_model: "This model no longer exists.",
  no_failed_batch: "The images of this update are no longer kept. Teach them again.",
  unknown_label: "This server takes only a fixed set of labels, and this is not one of them.",
  too_many_classes: "The model has as many classes as this server allows. Merge or delete one first.",
  missing_label: "Type a label first.",
  body_too_large: "This is larger than the server accepts.",
  overloaded: "The server is too busy just now. Try again in a moment.",
  redis_unavailable: "The server cannot reach its storage just now. Try again in a moment.",
  internal: "Something went wrong in the server. Its log says what.",
  empty_image: "This file is empty.",
  broken_image: "This image is damaged or incomplete.",
};
// Where in a request the fault lies: "image 3 ('a.png') ", "item 3: ", "version 7 failed: ".
const IMAGE = /^image \d+(?: \((?:'.*?'|".*?")\))? /,
  PLACE = /^(?:item \d+|version \d+ failed): /;
const FIELD = /^(?:body|query|path)\.?(\w*)[^:]*: /;

export function sentence(text) {
  const plain = text.replace("with `streamalign classes unalias`", "under Settings");
  return `${plain.charAt(0).toUpperCase()}${plain.slice(1)}${/[.!?]$/.test(plain) ? "" : "."}`;
}

/** One problem, or one item of it. */
export function explainItem({ code, detail }) {
  if (Object.hasOwn(BY_CODE, code)) return BY_CODE[code];
  if (code === "stale") return `Nothing was done. ${sentence(detail.replace(PLACE, ""))}`;
  const [, field] = detail.match(FIELD) ?? [];
  if (field != null) return `The server does not accept this ${field.replaceAll("_", " ") || "request"}.`;
  return sentence(detail.replace(IMAGE, "this file ").replace(PLACE, ""));
}

export function explain(status, problem) {
  if (problem.code) return explainItem(problem.errors?.[0] ?? problem);
  if (status === 413) return BY_CODE.body_too_large;
  return status ? `The server could not be reached (a proxy answered ${status}).` : "The server did not answer.";
}

/** Models and snapshots have the same kind of name. */
export function checkName(name) {
  if (/^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/.test(name)) return name;
  throw new Error(
    "Use up to 64 letters, digits, dots, dashes and underscores, with no spaces. Begin with a letter or a digit.",
  );
}

export function checkLabel(input) {
  if (input.value.trim()) return input.value.trim().normalize();
  input.focus();
  throw new Error(BY_CODE.missing_label);
}
