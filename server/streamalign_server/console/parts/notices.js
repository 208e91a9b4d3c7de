import { element } from "../lib/dom.js";
import { sentence } from "../lib/messages.js";
import { icon } from "./icons.js";

const SHOWN_MS = { good: 5000, warn: 15_000, bad: 15_000 };

/** `tone` is good, warn or bad. A notice replaces the one before it. */
export function notify(text, tone = "good") {
  const close = element("button.quiet.square", { ariaLabel: "Dismiss", onclick: () => notice.remove() }, icon("close"));
  const notice = element(`div.${tone}`, element("span", text), close);
  document.getElementById("notice").replaceChildren(notice);
  setTimeout(() => notice.remove(), SHOWN_MS[tone]);
}

/** Say `done` of an update that was applied, with whatever the server warns of. */
export function report(update, done, more = []) {
  const warnings = [...(update.warnings ?? []).slice(0, 3).map(sentence), ...more];
  const text = update.status === "applied" ? done : `Saved as version ${update.version}, which is waiting its turn.`;
  notify([text, ...warnings].join(" "), warnings.length ? "warn" : "good");
}
