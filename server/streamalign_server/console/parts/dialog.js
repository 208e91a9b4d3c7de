import { element } from "../lib/dom.js";
import { button, form } from "./controls.js";

/** Ask before `work`. The dialog stays open, with the reason, if that fails. */
export function ask({ title, verb, isDangerous = false, work }, ...content) {
  const cancel = button("button", "Cancel", () => dialog.close());
  const buttons = element("div.row.end", cancel, element(isDangerous ? "button.danger" : "button.primary", verb));
  async function submit() {
    await work();
    dialog.close();
  }
  const dialog = element(
    "dialog",
    { ariaLabel: title, onclose: () => dialog.remove() },
    form("form", submit, element("h2", title), content, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  const input = dialog.querySelector("input:not([type=checkbox])");
  (input ?? cancel).focus();
  input?.select();
}
