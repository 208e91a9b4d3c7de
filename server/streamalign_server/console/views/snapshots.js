// The snapshots in the History view.
import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, date, number, quoted } from "../lib/format.js";
import { checkName } from "../lib/messages.js";
import { button, card, form } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { report } from "../parts/notices.js";
import { deed } from "./updates.js";

const MOST_COUNTED = 1000,
  LOSSES_SHOWN = 5;
const LASTING = ["snapshot", "delete_snapshot", "erase"]; // a restore does not undo these
const changesTheModel = ({ kind, status, undone }) => status !== "failed" && !undone && !LASTING.includes(kind);

export function snapshots(model) {
  const [list, nothing] = [element("ul.list.snapshots", { id: "snapshots" }), element("p.muted")];
  const input = element("input", {
    ariaLabel: "Snapshot name",
    placeholder: "Name, such as friday",
    autocomplete: "off",
    autocapitalize: "none",
  });
  const take = (name) => model.change("snapshots", { json: { name } });
  const drop = (name) => model.change(`snapshots/${name}`, { method: "DELETE" });

  async function save() {
    const name = checkName(input.value.trim());
    report(await take(name), `Saved the snapshot ${quoted(name)}.`);
    input.value = "";
  }

  /** It undoes only what the dialog lists. If more has come by then, it asks again, as `isSecond`. */
  async function restore(snapshot, isSecond = false) {
    const { name, version, samples } = snapshot;
    const [{ updates }, now] = await Promise.all([model.get("updates", { limit: MOST_COUNTED }), model.get("model")]);
    const lost = updates.filter(
      (update) =>
        update.version > version &&
        changesTheModel(update) &&
        !(update.kind === "retract" && update.details.version > version),
    );
    const atLeast = updates.at(-1)?.version > version + 1 ? "at least " : "";
    const spare = `before-restore-${now.version}`,
      keep = element("input", { type: "checkbox", checked: lost.length > 0 }),
      regardless = element("input", { type: "checkbox" }); // for a model that never stops learning
    let isSaved = false;

    async function work() {
      if (keep.checked && !isSaved) await take(spare);
      isSaved ||= keep.checked;
      try {
        const seen = regardless.checked ? null : (updates[0]?.version ?? now.version);
        report(await model.change(`snapshots/${name}/restore`, { seen }), `Restored ${quoted(name)}.`);
      } catch (error) {
        if (error.code !== "stale") throw error;
        if (isSaved) await drop(spare);
        await restore(snapshot, true);
      }
    }

    ask(
      { title: `Restore ${quoted(name)}?`, verb: "Restore", isDangerous: true, work },
      isSecond &&
        element("p.callout.warn", { role: "alert" }, "Nothing was restored, since the model changed meanwhile."),
      element(
        "p",
        `The model goes back to version ${version}, from ${count(now.samples, "sample")} to ${number(samples)}. `,
        lost.length ? `This undoes ${atLeast}${count(lost.length, "update")}:` : "No update would be undone.",
      ),
      lost.length > 0 &&
        element(
          "ul.quote",
          lost
            .slice(0, LOSSES_SHOWN)
            .map((update) => element("li", element("span.version", `v${update.version}`), " ", deed(update))),
          lost.length > LOSSES_SHOWN && element("li.muted", `and ${atLeast}${number(lost.length - LOSSES_SHOWN)} more`),
        ),
      element("label.check", keep, `First save the model as it is now, as ${quoted(spare)}`),
      isSecond && element("label.check", regardless, "Also undo whatever else comes before the restore"),
    );
  }

  const download = ({ name }) => model.download(`snapshots/${name}/export`, `${name}.safetensors`);

  function remove({ name }) {
    const work = async () => report(await drop(name), `Deleted the snapshot ${quoted(name)}.`);
    ask(
      { title: `Delete the snapshot ${quoted(name)}?`, verb: "Delete", isDangerous: true, work },
      element("p", "The model stays as it is, but can no longer go back to this snapshot."),
    );
  }

  function row(snapshot) {
    const { name, version, samples, time, periodic } = snapshot;
    const facts = [`v${version}`, count(samples, "sample"), date(time)].filter(Boolean).join(" · ");
    const actions = Object.entries({ Restore: restore, Export: download, Delete: remove }).map(([text, work]) =>
      button("button.small", text, () => work(snapshot)),
    );
    return element(
      "li",
      element(
        "div",
        element("p", element("b", name), " ", periodic && element("span.pill", "automatic")),
        element("small.muted", facts),
      ),
      element("div.row", actions),
    );
  }

  const show = inTurn(async () => {
    const { snapshots: saved } = await model.get("snapshots");
    fill(list, saved.toReversed(), row, ({ name }) => name);
    put(nothing, !saved.length && "None yet. Save one before a risky change, or to export the model.");
  });

  return {
    node: card(
      "Snapshots",
      null,
      form("form", save, element("div.row", input, element("button", "Save snapshot"))),
      list,
      nothing,
    ),
    show,
  };
}
