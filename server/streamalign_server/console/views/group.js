// One held image, or several that one label fits, in the Review view.
import { element, put } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { button, form, labelInput, zoomButton } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { notify } from "../parts/notices.js";
import { heldFile, heldPicture, imageOf } from "../parts/pictures.js";
import { labelHeld, otherLabels } from "./feedback.js";
import { marking } from "./marking.js";
import { showPicture } from "./viewer.js";

/** `reload` is called when it is over. */
export function groupOf(model, { suggestion, images }, reload) {
  const isAlone = images.length === 1,
    isRejected = images.some(({ verdict }) => verdict === "reject");
  const leftOut = new Set(),
    submit = element("button.primary", isAlone ? "Label" : "Label all");
  const input = labelInput({
    value: suggestion ?? "",
    placeholder: isRejected ? "Kind of defect" : "Name this class",
    list: isRejected ? "defects" : "labels",
  });

  function chosen() {
    if (leftOut.size === images.length) throw new Error("Every image is left out. Click those that belong.");
    return images.filter((image) => !leftOut.has(image));
  }

  function afterwards() {
    group.isDone = true;
    return reload();
  }

  const teach = (label) => labelHeld(model, chosen(), label, { afterwards });

  function enlarge(image) {
    const file = heldFile(model, image);
    const save = (label, marks) => labelHeld(model, [image], label, { marks, afterwards });
    const panel = (...frame) =>
      marking(model, { answer: file.then((file) => model.predict(file)), label: input.value, save })(...frame);
    showPicture(image.name ?? "Held image", file.then(imageOf), model.info.inspection && panel);
  }

  function thumbnail(image) {
    const name = image.name ?? "this image",
      content = [heldPicture(model, image), element("small.name", image.name)];
    function onclick() {
      if (!leftOut.delete(image)) leftOut.add(image);
      node.ariaPressed = String(!leftOut.has(image));
      put(submit, leftOut.size ? `Label ${number(images.length - leftOut.size)}` : "Label all");
    }
    const toggle = { type: "button", title: name, ariaLabel: `Include ${name}`, ariaPressed: "true", onclick };
    const node = isAlone ? element("div.choice", content) : element("button.choice", toggle, content);
    return element(
      "div",
      node,
      zoomButton(name, () => enlarge(image)),
    );
  }

  async function skip() {
    await model.post("review/skip", { ids: chosen().map(({ id }) => id) });
    notify(`Skipped ${count(chosen().length, "image")}, which will come last.`);
    await afterwards();
  }

  function discard() {
    const ids = chosen().map(({ id }) => id),
      things = count(ids.length, "image");
    async function work() {
      await model.post("review/discard", { ids });
      notify(`Discarded ${things}.`);
      await afterwards();
    }
    ask(
      { title: `Discard ${things}?`, verb: "Discard", isDangerous: true, work },
      element("p", "What is discarded leaves the review for everyone, and is not learned."),
    );
  }

  const strange = isRejected ? "Rejected" : model.info.inspection ? "An unusual part" : "Like no known class",
    title = suggestion == null ? strange : `Perhaps ${suggestion}`;
  const top = element(
    "header",
    element("h2.label", title),
    !isAlone && element(suggestion == null ? "span.pill.warn" : "span.pill", count(images.length, "image")),
  );
  const group = {
    suggestion,
    images,
    node: form(
      "form.card.group",
      () => teach(checkLabel(input)),
      top,
      element("div.held", images.map(thumbnail)),
      element("div.row", input, submit),
      otherLabels(model, images[0], suggestion, teach),
      element(
        "div.row.others",
        button("button.quiet.small", "Skip", skip),
        button("button.quiet.small", "Discard", discard),
      ),
    ),
    isBegun: () => !group.isDone && (leftOut.size > 0 || input.value !== (suggestion ?? "")),
  };
  return group;
}
