import { element, put } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { icon } from "./icons.js";
import { notify, notifyLate } from "./notices.js";

/** Ignore presses while `work` runs. `disabled` would do that too, but drops the focus. */
async function whileBusy(control, work, onError) {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = "true";
  const name = control.ariaLabel ?? control.textContent;
  try {
    await work();
  } catch (error) {
    if (control.checkVisibility()) onError(error);
    else notifyLate(`${name}: ${error.message}`);
  } finally {
    control.ariaDisabled = null;
  }
}

export function button(selector, content, work, properties = {}) {
  const onclick = () => whileBusy(node, work, (error) => notify(error.message, "bad"));
  const node = element(selector, { type: "button", onclick, ...properties }, content);
  return node;
}

/** A form that shows its error below itself. Its one button without a type submits it. */
export function form(selector, work, ...children) {
  const problem = element("p.error", { role: "alert" });
  const node = element(selector, ...children, problem);
  node.noValidate = true;
  node.addEventListener("input", () => put(problem));
  node.onsubmit = (event) => {
    event.preventDefault();
    put(problem);
    whileBusy(node.querySelector("button:not([type])"), work, (error) => put(problem, error.message));
  };
  return node;
}

export const zoomButton = (name, work) =>
  button("button.enlarge", icon("zoom"), work, { ariaLabel: `Enlarge ${name}`, title: "Enlarge" });

export const labelInput = (properties) =>
  element("input", {
    list: "labels",
    ariaLabel: "Label",
    placeholder: "Label, new or known",
    autocomplete: "off",
    autocapitalize: "none",
    ...properties,
  });

/** `texts` has the words for each value. */
export function select(texts, value, properties = {}) {
  const options = Object.entries(texts).map(([value, text]) => element("option", { value }, text));
  return Object.assign(element("select", properties, options), { value });
}

export const field = (title, control, hint) =>
  element("div.field", element("label", element("span", title), control), hint && element("small", hint));

export const heading = (title, summary, ...actions) =>
  element(
    "header.heading",
    element("div", element("h1", title), summary && element("p", summary)),
    actions.some(Boolean) && element("div.row", actions),
  );

export const card = (title, aside, ...children) =>
  element("section.card", element("header", element("h2", title), aside), children);

export const figure = ([id, title, value, note]) =>
  element("div.card.figure", element("span", title), element("b", { id }, value), element("small", note));

export const empty = (picture, title, text, ...actions) =>
  element(
    "div.empty",
    icon(picture),
    element("h2", title),
    element("p", text),
    actions.some(Boolean) && element("div.row", actions),
  );

export function meter(share, tone = "accent") {
  const bar = element("span");
  bar.style.width = `${100 * Math.min(share, 1)}%`;
  return element(`span.meter.${tone}`, bar);
}

/** Buttons to the pages beside this one. `go` gets the new offset. */
export function pager(offset, size, total, go) {
  if (total <= size && !offset) return [];
  return [
    offset > 0 && button("button", "Previous", () => go(Math.max(offset - size, 0))),
    element("span.muted", `${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${number(total)}`),
    offset + size < total && button("button", "Next", () => go(offset + size)),
  ];
}
