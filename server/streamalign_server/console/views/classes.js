// The classes and their aliases, in the Settings view.
import { element, fill, put } from "../lib/dom.js";
import { count, number, percent, quoted, some } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, card, field, labelInput, pager } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { report } from "../parts/notices.js";
import { addNames } from "./names.js";

const PAGE = 20;

export const confusions = ({ confused_with }) =>
  confused_with.length > 0 &&
  element("small.label.muted", `Taken for ${some(confused_with.map(({ label }) => quoted(label)))}`);

export function classes(model) {
  const [list, pages, nothing] = [element("ul.list.classes", { id: "classes" }), element("div"), element("p.muted")];
  const filter = element("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter classes",
    oninput: () => turnTo(0),
  });
  const onlyWanting = element("input", { type: "checkbox", onchange: () => turnTo(0) });
  let offset = 0;
  /** A dialog's change is of the classes as they were when it opened. */
  function changeAsSeen() {
    const seen = model.info.version;
    return async (verb, json, done) => report(await model.change(`classes/${verb}`, { json, seen }), done);
  }
  const isKnown = (text) => model.classes.some(({ label, aliases }) => label === text || aliases.includes(text));

  function turnTo(place) {
    offset = place;
    show();
  }

  function rename({ label }) {
    const change = changeAsSeen();
    const input = element("input", { value: label, autocomplete: "off", autocapitalize: "none" });
    const work = () =>
      change("rename", { label, to: checkLabel(input) }, `Renamed ${quoted(label)} to ${quoted(input.value)}.`);
    ask(
      { title: `Rename ${quoted(label)}`, verb: "Rename", work },
      field(
        "New name",
        input,
        "The old name stays as an alias: images taught under it join this class, until you free it.",
      ),
    );
  }

  function merge({ label, samples }) {
    const change = changeAsSeen();
    const input = labelInput({ ariaLabel: null, placeholder: "A known class" });
    function work() {
      const to = checkLabel(input);
      if (!isKnown(to)) throw new Error(`There is no class ${quoted(to)}. To give this one a new name, use Rename.`);
      return change("merge", { label, to }, `Merged ${quoted(label)} into ${quoted(to)}.`);
    }
    ask(
      { title: `Merge ${quoted(label)}`, verb: "Merge", isDangerous: true, work },
      field(
        "Into",
        input,
        `That class gets its ${count(samples, "sample")}, and its name as an alias. Only a restore undoes a merge.`,
      ),
    );
  }

  function remove({ label, samples }) {
    const change = changeAsSeen();
    const work = () => change("delete", { label }, `Deleted ${quoted(label)}.`);
    const text = `The model forgets its ${count(samples, "sample")} and its aliases, and their pictures are removed. No earlier update can be retracted afterwards.`;
    ask({ title: `Delete ${quoted(label)}?`, verb: "Delete", isDangerous: true, work }, element("p", text));
  }

  function free(name, label) {
    const change = changeAsSeen();
    const work = () => change("unalias", { label: name }, `${quoted(name)} is free to name a class of its own.`);
    const text = `Images taught as ${quoted(name)} will make a class of their own. Those learned so far stay in ${quoted(label)}.`;
    ask({ title: `Free the alias ${quoted(name)}?`, verb: "Free", work }, element("p", text));
  }

  function alias(name, label) {
    return element(
      "span.chip",
      element("span", `also ${name}`),
      model.may("admin") &&
        button("button.quiet", icon("close"), () => free(name, label), { ariaLabel: `Free the alias ${name}` }),
    );
  }

  function row(each) {
    const { label, samples, aliases, recall, recall_samples } = each;
    const name = model.may("learn")
      ? element("a", { href: link(model, "samples", { label }) }, label)
      : element("b", label);
    const isGood = model.isGood(label);
    const facts =
      count(samples, "sample") + (recall == null ? "" : ` · ${percent(recall, 0)} recall of ${number(recall_samples)}`);
    const actions = Object.entries({ Rename: rename, Merge: merge, Delete: remove }).map(([text, work]) =>
      button("button.small", text, () => work(each)),
    );
    return element(
      "li",
      element(
        "p",
        name,
        " ",
        isGood && element("span.pill.good", "good parts"),
        each.needs_photos && element("span.pill.warn", "needs more images"),
        aliases.map((other) => [" ", alias(other, label)]),
        confusions(each),
      ),
      element("small.muted", facts),
      model.may("admin") && element("div.row", actions),
    );
  }

  function show() {
    const wanted = filter.value.trim().toLowerCase();
    const matching = model.classes
      .filter(({ needs_photos }) => needs_photos || !onlyWanting.checked)
      .filter(({ label, aliases }) => [label, ...aliases].some((text) => text.toLowerCase().includes(wanted)));
    if (offset >= matching.length) offset = 0;
    fill(list, matching.slice(offset, offset + PAGE), row, ({ label }) => label);
    fill(pages, [[offset, matching.length]], () =>
      element("div.row.pager", pager(offset, PAGE, matching.length, turnTo)),
    );
    put(
      nothing,
      !matching.length &&
        (model.classes.length ? "No class or alias matches." : "None yet. Teaching a new label makes one."),
    );
  }

  const add = model.may("learn") && !model.info.inspection && button("button", "Add by name", () => addNames(model));
  const filters = element(
    "div.row.filters",
    filter,
    element("label.check", onlyWanting, "Only those that need more images"),
  );
  return { node: card("Classes", add, filters, list, nothing, pages), show };
}
