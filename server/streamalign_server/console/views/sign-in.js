import { get, key } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { field, form } from "../parts/controls.js";
import { icon } from "../parts/icons.js";

/** A key is kept only once the server has accepted it. */
export function signIn(afterwards) {
  const input = element("input", { id: "key", type: "password", autocomplete: "off" });
  const why = key.get()
    ? "The server no longer accepts the key that you used."
    : "This server needs a key. Whoever runs it can give you one.";
  key.forget();

  async function submit() {
    const text = input.value.trim();
    input.focus();
    input.select();
    if (!text) throw new Error("Paste your key first.");
    if (!key.canBeSent(text))
      throw new Error("This has a character that no key has, such as a curly quote. Paste the key alone.");
    await get("models", { bearer: text });
    key.set(text);
    await afterwards();
  }

  const kept = "It is kept in this tab until you sign out or close it.";
  return form(
    "form.card.sign-in",
    submit,
    { id: "key-form" },
    icon("lock"),
    element("h1", "Sign in"),
    element("p.muted", why),
    field("Key", input, kept),
    element("button.primary", "Use key"),
  );
}
