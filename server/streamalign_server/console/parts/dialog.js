import { element, put } from "../lib/dom.js";
import { button, form } from "./controls.js";

/** Escape calls `leave`, which closes it or not. */
export function modal(selector, title, leave, ...content) {
  const dialog = element(selector, { ariaLabel: title, onclose: () => dialog.remove() }, content);
  // A browser lets a page refuse `cancel` only once in a row, but the key itself every time.
  dialog.oncancel = dialog.onkeydown = (event) => {
    if (event.type === "keydown" && event.key !== "Escape") return;
    event.preventDefault();
    leave();
  };
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Ask before `work`. The dialog stays open while that runs, since it cannot be called back, and with the reason if it fails. */
export function ask({ title, verb, refusal = "Cancel", isDangerous = false, work }, ...content) {
  const cancel = button("button", refusal, () => dialog.close());
  const confirm = element(isDangerous ? "button.danger" : "button.primary", verb);

  async function submit() {
    cancel.disabled = true;
    try {
      await work();
      dialog.close();
    } catch (error) {
      // What the dialog says is no longer so. After a lost reply, leaving it does not mean that nothing was done.
      confirm.disabled = error.code === "stale";
      if (confirm.disabled || error.status === 0) put(cancel, "Close");
      throw error;
    } finally {
      cancel.disabled = false;
      if (confirm.disabled) cancel.focus();
    }
  }

  const body = form("form", submit, element("h2", title), content, element("div.row.end", cancel, confirm));
  const dialog = modal("dialog", title, () => cancel.disabled || dialog.close(), body);
  const input = dialog.querySelector("input:not([type=checkbox]), textarea");
  (input ?? cancel).focus();
  input?.select();
}
