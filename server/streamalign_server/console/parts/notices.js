import { element } from "../lib/dom.js";
import { sentence } from "../lib/messages.js";
import { icon } from "./icons.js";

const SHOWN_MS = { good: 5000, warn: 15_000, bad: 15_000 };

function show(selector, text) {
  const close = element("button.quiet.square", { ariaLabel: "Dismiss", onclick: () => notice.remove() }, icon("close"));
  const notice = element(selector, element("span", text), close),
    area = document.getElementById("notice");
  area.replaceChildren(...area.querySelectorAll(".lasting"), notice);
  return notice;
}

/** `tone` is good, warn or bad. A notice replaces the one before it. */
export function notify(text, tone = "good") {
  const notice = show(`div.${tone}`, text);
  setTimeout(() => notice.remove(), SHOWN_MS[tone]);
}

/** For a failure that comes after the person has moved on. It stays until it is dismissed. */
export const notifyLate = (text) => void show("div.bad.lasting", text);

/** Say `done` of an update that was applied, with whatever the server warns of. */
export function report(update, done, more = []) {
  const warnings = [...(update.warnings ?? []).slice(0, 3).map(sentence), ...more];
  if (update.status !== "applied") done = `Saved as version ${update.version}, which is waiting its turn.`;
  else if (update.isOvertaken)
    done = `Your first try had arrived, as version ${update.version}. Other changes have followed it.`;
  notify([done, ...warnings].join(" "), warnings.length || update.isOvertaken ? "warn" : "good");
}
