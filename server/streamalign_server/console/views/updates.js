// The list of updates in the History view.
import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, date, number, percent, quoted, some } from "../lib/format.js";
import { sentence } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, card } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";
import { SETTINGS } from "../parts/setting.js";
import { sightInWords } from "../parts/sight.js";

const PAGE = 25;

function labelsOf(counts = {}) {
  const entries = Object.entries(counts);
  return some(
    entries.map(([label, many]) => (entries.length > 1 ? `${quoted(label)} (${number(many)})` : quoted(label))),
  );
}

const setting = ([name, value]) =>
  `the ${SETTINGS[name]?.title.toLowerCase() ?? name} to ${SETTINGS[name]?.words(value) ?? value}`;

function relabeling({ count: many, labels, from }) {
  const list = (texts) => some([...new Set(texts)].filter(Boolean).map(quoted));
  return `Relabel ${count(many, "sample")}${from ? ` from ${list(from)}` : ""} to ${list(labels)}`;
}

const DEEDS = {
  learn: ({ labels }, { samples }) => `Teach ${count(samples, "image")}${labels ? ` as ${labelsOf(labels)}` : ""}`,
  relabel: relabeling,
  add_classes: (details) => `Add ${some(details.labels.map(quoted), details.count)} by name`,
  mark: (details) => `Mark ${count(details.count, "sample")}`,
  erase: (details) => `Erase ${count(details.count, "sample")}`,
  retract: ({ version }) => `Retract v${version}`,
  rename: ({ label, to }) => `Rename ${quoted(label)} to ${quoted(to)}`,
  merge: ({ label, to }) => `Merge ${quoted(label)} into ${quoted(to)}`,
  delete: ({ label }) => `Delete the class ${quoted(label)}`,
  unalias: ({ label }) => `Free the alias ${quoted(label)}`,
  settings: (details) => `Set ${Object.entries(details).map(setting).join(" and ")}`,
  snapshot: ({ name }) => `Save the snapshot ${quoted(name)}`,
  delete_snapshot: ({ name }) => `Delete the snapshot ${quoted(name)}`,
  restore: ({ name }) => `Restore the snapshot ${quoted(name)}`,
  relearn: (details) => `Start relearning (${sightInWords(details.learning)})`,
};
const PLAIN_DEEDS = { switch: "Switch to the relearned model", cancel_relearn: "Stop relearning" };

/** Updates that an earlier release logged have no details. */
export function deed(update) {
  const details = update.details ?? {},
    canTell = update.kind in DEEDS && (update.kind === "learn" || Object.keys(details).length > 0);
  if (canTell) return DEEDS[update.kind](details, update);
  return PLAIN_DEEDS[update.kind] ?? sentence(update.kind.replaceAll("_", " ")).slice(0, -1);
}

function facts({ time, details, samples, accuracy_before, new_classes, skipped, corrected, removed }) {
  const names = details?.names?.filter(Boolean) ?? [];
  return [
    date(time),
    names.length && some(names, samples, 2),
    new_classes?.length
      ? count(new_classes.length, "new class", "new classes")
      : accuracy_before != null && `${percent(accuracy_before, 0)} right beforehand`,
    skipped?.length && `${number(skipped.length)} known already`,
    corrected?.length && `${number(corrected.length)} corrected`,
    removed > 0 && `${count(removed, "sample")} removed`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function badge({ status, undone, undone_by, disputed }) {
  if (status !== "applied") return element(status === "failed" ? "span.pill.bad" : "span.pill", status);
  if (undone) return element("span.pill", `${undone === "retracted" ? "retracted" : "undone"} by v${undone_by}`);
  return disputed?.length > 0 && element("span.pill.warn", `${number(disputed.length)} disputed`);
}

export function updates(model) {
  const [list, pages, nothing] = [
    element("ul.list.updates", { id: "updates" }),
    element("div.row.pager"),
    element("p.muted"),
  ];
  let befores = []; // where each page up to this one ended
  const onlyFailed = element("input", { type: "checkbox", onchange: () => turnTo([]) });

  function turnTo(path) {
    befores = path;
    return show();
  }

  function retract(update) {
    const { version, samples } = update,
      seen = model.info.version;
    const work = async () =>
      report(await model.change(`updates/${version}/retract`, { seen }), `Took back v${version}.`);
    const text = `The model forgets this batch of ${count(samples, "image")}, and keeps what it learned before and after.`;
    ask(
      { title: `Retract v${version}?`, verb: "Retract", isDangerous: true, work },
      element("p.quote", deed(update)),
      element("p", text),
    );
  }

  function row(update) {
    const { version, kind, status, undone, retractable, error } = update,
      isBatch = kind === "learn";
    const retry = async () =>
      report(await model.change(`updates/${version}/retry`), `Learned the images of v${version}.`);
    const hasSamples = isBatch && status === "applied" && !undone && update.samples > (update.skipped?.length ?? 0);
    return element(
      undone ? "li.undone" : "li",
      element("span.version", `v${version}`),
      element(
        "div",
        element("p", element("span.deed", deed(update)), " ", badge(update)),
        element("small.muted", facts(update)),
        error && element("p.error", sentence(error)),
      ),
      element(
        "div.row",
        hasSamples && element("a.button.small", { href: link(model, "samples", { version }) }, "Samples"),
        retractable && model.may("admin") && button("button.small", "Retract", () => retract(update)),
        isBatch && status === "failed" && button("button.small", "Retry", retry),
      ),
    );
  }

  const show = inTurn(async () => {
    const { updates: found } = await model.get("updates", {
      limit: PAGE + 1,
      before: befores.at(-1),
      status: onlyFailed.checked ? "failed" : null,
    });
    const page = found.slice(0, PAGE);
    fill(list, page, row, ({ version }) => version);
    put(
      nothing,
      !page.length && (onlyFailed.checked ? "No update has failed." : "None yet. Teaching makes the first."),
    );
    put(
      pages,
      befores.length > 0 && button("button", "Newer", () => turnTo(befores.slice(0, -1))),
      found.length > PAGE && button("button", "Older", () => turnTo([...befores, page.at(-1).version])),
    );
  });

  return { node: card("Updates", element("label.check", onlyFailed, "Only failed"), list, nothing, pages), show };
}
