import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, date, number, percent, quoted, some } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, empty, form, heading, labelInput, pager, zoomButton } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";
import { imageOf, sampleFile, samplePicture } from "../parts/pictures.js";
import { marking } from "./marking.js";
import { showPicture } from "./viewer.js";

const PAGE = 60;
const TABS = { All: null, Suspects: "suspect", "Near-copies": "duplicates" };

export function samples(model) {
  let filter = {},
    shown = [],
    seen = null; // the version that the list is of
  const selected = new Set(); // ids, all on this page
  const size = Math.min(PAGE, model.info.limits.max_images); // so that one change can name a whole page
  const chosen = () => shown.filter(({ id }) => selected.has(id));
  const go = (changes) => (location.hash = link(model, "samples", { ...filter, offset: null, ...changes }));

  const [grid, pages, nothing] = [element("ul.tiles", { id: "sample-list" }), element("div.row.pager"), element("div")];
  const [total, picked] = [element("span.muted", { id: "sample-count" }), element("b")];
  const tabs = Object.keys(TABS).map((text) => element("a", text));
  const byClass = labelInput({
    type: "search",
    ariaLabel: "Class",
    placeholder: "Any class",
    onchange: () => go({ label: byClass.value.trim() }),
  });
  const byUpdate = element("input", {
    type: "number",
    min: 1,
    ariaLabel: "Update",
    placeholder: "Any update",
    onchange: () => go({ version: byUpdate.value }),
  });
  for (const input of [byClass, byUpdate]) input.oninput = () => input.value || input.onchange();
  const all = element("input", { type: "checkbox", onchange: () => select(all.checked ? shown : []) });
  const newLabel = labelInput({ ariaLabel: "New label", placeholder: "New label" });

  /** Whatever comes of it, the list then shows what the server has. */
  async function correct(verb, list, more, version = seen) {
    const json = { sample_ids: list.map(({ id }) => id), ...more };
    try {
      const update = await model.change(`samples/${verb}`, { json, seen: version, isRepeatable: verb !== "erase" });
      for (const { id } of list) selected.delete(id);
      return update;
    } finally {
      await load().catch(showAge);
    }
  }

  // One after another, or a person's second correction would be refused because of their first.
  let correcting = Promise.resolve();
  function relabel(list, labelOf) {
    const labels = list.map(labelOf),
      done = `Relabeled ${count(list.length, "sample")} as ${some([...new Set(labels)].map(quoted))}.`;
    const mine = correcting.then(async () => report(await correct("relabel", list, { labels }), done));
    correcting = mine.catch(() => {});
    return mine;
  }

  function erase() {
    const list = chosen(),
      version = seen,
      things = count(list.length, "sample");
    const work = async () => report(await correct("erase", list, {}, version), `Erased ${things}.`);
    const what = some(list.map(({ name, id }) => name ?? id));
    ask(
      { title: `Erase ${things}?`, verb: "Erase", isDangerous: true, work },
      element("p", `The model forgets ${what}. Erased pictures cannot be brought back.`),
    );
  }

  async function relabelChosen() {
    const label = checkLabel(newLabel);
    await relabel(chosen(), () => label);
    newLabel.value = "";
  }

  const accept = button("button", "Accept suggestions", () => relabel(chosen(), ({ suggestion }) => suggestion));
  const actions = element(
    "div.row",
    accept,
    model.may("admin") && button("button.risky", "Erase", erase),
    button("button.quiet", "Deselect", () => select([])),
  );
  const bar = form(
    "form.card.selection",
    relabelChosen,
    picked,
    element("div.row", newLabel, element("button.primary", "Relabel")),
    actions,
  );

  function select(list) {
    selected.clear();
    for (const { id } of list) selected.add(id);
    shown.forEach(({ id }, index) => (grid.children[index].querySelector("input").checked = selected.has(id)));
    Object.assign(all, {
      checked: list.length > 0 && list.length === shown.length,
      indeterminate: list.length > 0 && list.length < shown.length,
    });
    put(picked, `${number(list.length)} selected`);
    [bar.hidden, accept.hidden] = [!list.length, !list.every(({ suggestion }) => suggestion)];
  }

  function enlarge(sample) {
    const { id, name, label, marks } = sample,
      file = sampleFile(model, sample);
    async function save(kind, marks) {
      if (shown.find((each) => each.id === id)?.label !== kind) await relabel([sample], () => kind);
      if (model.isGood(kind)) return;
      report(
        await correct("mark", [sample], { marks: [marks] }),
        `Saved ${count(marks.length, "mark")} on ${name ?? id}.`,
      );
    }
    const panel = (...frame) => {
      const answer = file.then((file) => model.predict(file));
      return marking(model, { answer, label, marks: marks ?? [], verb: "Save", save })(...frame);
    };
    showPicture(name ?? id, file.then(imageOf), model.info.inspection && panel);
  }

  function tile(sample) {
    const { id, label, name, version, time, suggestion, confidence } = sample;
    const onchange = ({ target }) =>
      select(target.checked ? [...chosen(), sample] : chosen().filter((each) => each.id !== id));
    const box = element("input", { type: "checkbox", ariaLabel: `Select ${name ?? id}`, onchange });
    const doubt =
      suggestion &&
      element(
        "div.doubt",
        element(
          "small",
          confidence == null ? "Looks like" : `${percent(confidence, 0)} like`,
          " ",
          element("b", suggestion),
        ),
        button("button.small", "Accept", () => relabel([sample], () => suggestion)),
      );
    const update = element(
      "a",
      { href: link(model, "samples", { version }), title: `Update ${version}. ${date(time)}` },
      `v${version}`,
    );
    return element(
      "li.card",
      element("label", samplePicture(model, sample), box),
      model.info.images.keep !== "nothing" && zoomButton(name ?? id, () => enlarge(sample)),
      element(
        "div.row.spread",
        element("a.label", { href: link(model, "samples", { label }), title: label }, label),
        update,
      ),
      element("small.name.muted", { title: `${name ?? ""}\nId: ${id}`.trim() }, name ?? id),
      filter.duplicates && element("small.muted", `Group ${sample.group}`),
      sample.marks?.length > 0 && element("small.muted", count(sample.marks.length, "mark")),
      doubt ?? (filter.suspect && element("small.doubt", "Looks like a defect of no known kind")),
    );
  }

  function whyNone() {
    if (filter.suspect) return empty("check", "No suspects", "The model agrees with every stored label here.");
    if (filter.duplicates) return empty("check", "No near-copies", "No two samples here are nearly the same picture.");
    if (filter.label || filter.version)
      return empty(
        "samples",
        "No samples match",
        "They may have been relabeled, taken back, or be too old to be listed.",
        element("a.button", { href: link(model, "samples") }, "Show all"),
      );
    return empty(
      "samples",
      "No samples yet",
      "Every image that the model learns appears here.",
      element("a.button.primary", { href: link(model, "teach") }, "Teach images"),
    );
  }

  const load = inTurn(async () => {
    const asked = filter,
      { version } = model.info,
      offset = Number(asked.offset) || 0;
    const page = await model.get("samples", { ...asked, limit: size });
    if (asked !== filter) return;
    if (offset && !page.samples.length) return void go({});
    [shown, seen] = [page.samples, version];
    showAge();
    fill(grid, shown, tile, ({ id }) => id);
    select(chosen());
    put(
      total,
      count(page.total, filter.suspect ? "suspect" : "sample"),
      filter.suspect && page.total > 1 && ", the likeliest mistakes first",
    );
    put(
      pages,
      pager(offset, size, page.total, (offset) => go({ offset: offset || null })),
    );
    put(nothing, !shown.length && whyNone());
    above.hidden = !shown.length;
  });

  function enter(query) {
    const asked = Object.fromEntries(
      ["label", "version", "suspect", "duplicates", "offset"].map((name) => [name, query.get(name)]),
    );
    if (JSON.stringify(asked) === JSON.stringify(filter)) return load();
    [filter, shown] = [asked, []];
    put(grid);
    select([]);
    [byClass.value, byUpdate.value] = [filter.label ?? "", filter.version ?? ""];
    const current = Object.values(TABS).find((flag) => filter[flag]) ?? null;
    Object.values(TABS).forEach((flag, index) => {
      const { label, version } = filter;
      tabs[index].href = link(model, "samples", { label, version, ...(flag && { [flag]: true }) });
      tabs[index].ariaCurrent = flag === current ? "true" : null;
    });
    return load();
  }

  // Tiles never move by themselves, since someone may be about to click.
  const age = element("span.pill.warn", { id: "sample-age", hidden: true }, "The model has changed");
  const showAge = () => void (age.hidden = seen === model.info.version);

  const above = element("div.row.spread", { hidden: true }, total, element("label.check", all, "Select this page"));
  const off =
    model.info.images.keep === "nothing" &&
    element("p.callout", "This server keeps no images, so samples appear by name alone.");
  const top = heading(
    "Samples",
    "What the model learned from. Suspects are labels that it now thinks are wrong.",
    age,
    button("button", "Refresh", load),
  );
  return {
    node: element(
      "div.stack",
      top,
      off,
      element("div.row.filters", element("div.tabs", tabs), byClass, byUpdate),
      above,
      grid,
      nothing,
      pages,
      bar,
    ),
    enter,
    changed: showAge,
  };
}
