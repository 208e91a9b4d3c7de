// One picture at its own resolution, over the whole window.
import { element, put } from "../lib/dom.js";
import { button } from "../parts/controls.js";
import { ask, modal } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { Zoom } from "../parts/zoom.js";

const unsaved = new Set();
export const hasUnsavedMarks = () => [...unsaved].some((isEdited) => isEdited());

/** `image` is a promise. `beside(zoom, close)` may give a panel: `{node, tools, isEdited(), isBusy()}`. */
export async function showPicture(name, image, beside) {
  let panel = null;
  const isEdited = () => Boolean(panel?.isEdited()),
    isBusy = () => Boolean(panel?.isBusy());

  function leave() {
    if (isBusy()) return;
    if (!isEdited()) return dialog.close();
    const work = () => dialog.close();
    ask(
      { title: "Drop the marks?", verb: "Drop", refusal: "Keep marking", isDangerous: true, work },
      element("p", "They have not been saved."),
    );
  }

  const [tools, body] = [element("div.row.tools"), element("div.body", element("p.muted", "Loading…"))];
  const close = button("button.quiet.square", icon("close"), leave, { ariaLabel: "Close" });
  const dialog = modal("dialog.viewer", name, leave, element("header", element("h2.name", name), tools, close), body);
  unsaved.add(isEdited);
  dialog.addEventListener("close", () => unsaved.delete(isEdited));

  let zoom;
  try {
    zoom = new Zoom(await image);
  } catch (error) {
    return put(body, element("p.callout.bad", error.message ?? "The browser cannot show this file."));
  }
  const tool = (content, ariaLabel, work) => button("button.small", content, work, { ariaLabel, "data-repeats": "" });
  panel = beside?.(zoom, () => dialog.close());
  put(
    tools,
    panel?.tools,
    tool("−", "Zoom out", zoom.farther),
    tool("+", "Zoom in", zoom.closer),
    tool("Fit", null, zoom.whole),
  );
  put(body, zoom.node, panel?.node);
  zoom.node.focus();
}
