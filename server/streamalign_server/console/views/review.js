import { element, fillWith, inTurn, put } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { button, empty, form, heading, labelInput } from "../parts/controls.js";
import { heldPicture } from "../parts/pictures.js";
import { labelHeld } from "./feedback.js";

const GROUPS_SHOWN = 12;
const contentOf = ({ suggestion, images }) => JSON.stringify([suggestion, images.map(({ id }) => id).sort()]);

function groupOf(model, { suggestion, images }, afterwards) {
  const leftOut = new Set(),
    submit = element("button.primary", "Label all");
  const input = labelInput({ value: suggestion ?? "", placeholder: "Name this class" });
  const included = () => images.filter((image) => !leftOut.has(image));

  function thumbnail(image) {
    const node = element("button", {
      type: "button",
      title: image.name ?? "",
      ariaLabel: `Include ${image.name ?? "this image"}`,
      ariaPressed: "true",
    });
    node.append(heldPicture(model, image), element("small.name", image.name));
    node.onclick = () => {
      if (!leftOut.delete(image)) leftOut.add(image);
      node.ariaPressed = String(!leftOut.has(image));
      put(submit, leftOut.size ? `Label ${number(included().length)}` : "Label all");
    };
    return node;
  }

  function finish() {
    group.isDone = true;
    return afterwards();
  }

  function send() {
    const label = checkLabel(input);
    if (!included().length) throw new Error("Every image is left out. Click those that belong.");
    return labelHeld(model, included(), label, { afterwards: finish });
  }

  const title = suggestion == null ? "Like no known class" : `Perhaps ${suggestion}`;
  const top = element(
    "header",
    element("h2.label", { title }, title),
    element(suggestion == null ? "span.pill.warn" : "span.pill", count(images.length, "image")),
  );
  const group = {
    suggestion,
    images,
    node: form(
      "form.card.group",
      send,
      top,
      element("div.held", images.map(thumbnail)),
      element("div.row", input, submit),
    ),
    isBegun: () => !group.isDone && (leftOut.size > 0 || input.value !== (suggestion ?? "")),
  };
  return group;
}

export function review(model) {
  let groups = [];
  const [list, summary, nothing] = [element("div.groups", { id: "review" }), element("span"), element("div")];

  /** A group that someone has begun on stays as it is, in its place. The others follow the model's new opinion. */
  function regroup(found) {
    const begun = groups.filter((group) => group.isBegun()),
      taken = new Set(begun.flatMap(({ images }) => images.map(({ id }) => id)));
    const known = new Map(groups.filter(({ isDone }) => !isDone).map((group) => [contentOf(group), group]));
    const next = found
      .map(({ suggestion, images }) => ({ suggestion, images: images.filter(({ id }) => !taken.has(id)) }))
      .filter(({ images }) => images.length)
      .map((each) => known.get(contentOf(each)) ?? groupOf(model, each, load));
    for (const group of begun) next.splice(groups.indexOf(group), 0, group);
    return next;
  }

  const load = inTurn(async () => {
    try {
      const { held, groups: found } = await model.get("review", { limit: GROUPS_SHOWN });
      groups = regroup(found);
      put(
        summary,
        held
          ? `${count(held, "image waits", "images wait")} for a label, the most useful first. Click those that do not belong in a group.`
          : "Label the images that the model was least sure of.",
      );
      const how = [
        "Images gather here when they are sent with ",
        element("code", "streamalign predict --keep"),
        " or ",
        element("code", "/predict?keep=true"),
        ".",
      ];
      put(
        nothing,
        !groups.length &&
          empty("review", "Nothing to review", held ? "The model needs a class before it can sort these images." : how),
      );
    } finally {
      groups = groups.filter(({ isDone }) => !isDone);
      fillWith(list, groups, ({ node }) => node);
    }
  });

  // Groups never move by themselves, since someone may be about to click.
  const polled = () => groups.length || load();
  return {
    node: element("div.stack", heading("Review", summary, button("button", "Refresh", load)), list, nothing),
    enter: load,
    polled,
    hasUnsent: () => groups.some((group) => group.isBegun()),
  };
}
