// Beside a part's picture: the regions that the model finds, and the marks that teach it.
import { element, fillWith, put } from "../lib/dom.js";
import { quoted } from "../lib/format.js";
import { checkLabel } from "../lib/messages.js";
import { button, form, labelInput } from "../parts/controls.js";
import { frameFault, heatLayer, regionBox } from "../parts/heat.js";
import { Marks } from "../parts/marks.js";

function dragModes(marks) {
  const modes = ["Draw", "Move"].map((text) => button("button.small", text, () => choose(text === "Draw")));
  function choose(isDrawing) {
    marks.isDrawing = isDrawing;
    marks.zoom.node.classList.toggle("drawing", isDrawing);
    [modes[0].ariaPressed, modes[1].ariaPressed] = [String(isDrawing), String(!isDrawing)];
  }
  choose(true);
  return element("div.modes", { role: "group", ariaLabel: "What a drag does" }, modes);
}

/**
 * A panel for `showPicture`. `answer` is a prediction or its promise. `save(label, marks)` teaches the picture, and
 * without it the regions can only be looked at. `about(close)` gives what stands above them.
 */
export const marking =
  (model, { answer, label = "", marks: given = [], verb = "Teach", save, about }) =>
  (zoom, close) => {
    const [found, state, rows] = [
      element("ul.list", { id: "regions" }),
      element("p.muted", "Looking…"),
      element("ul.list", { id: "marks" }),
    ];
    const [regionLayer, heatSwitch] = [element("div.layer"), element("div")];
    const accepted = new Map(); // each region's mark
    let regions = [],
      isSaving = false;
    zoom.sheet.append(regionLayer);
    const marks = save && new Marks(zoom, given, show);
    const input = labelInput({
      value: model.isGood(label) ? "" : label,
      list: "defects",
      ariaLabel: "Kind of defect",
      placeholder: "Kind of defect",
    });
    const nameOf = (region) => `Region ${String.fromCharCode(65 + (regions.indexOf(region) % 26))}`;

    function accept(region) {
      accepted.set(region, marks.add({ box: region.box }));
      input.value ||= region.label;
      show();
    }

    const onPicture = (region) =>
      marks && !frameFault(region)
        ? regionBox(
            button("button", null, () => accept(region), { tabIndex: -1, title: "Accept this region" }),
            region,
            nameOf(region).at(-1),
          )
        : regionBox(element("div"), region, nameOf(region).at(-1));

    const regionRow = (region) =>
      element(
        "li",
        element(
          "p",
          element("b", nameOf(region)),
          element("small.muted.label", `${region.label} · ${region.score.toFixed(2)}`),
        ),
        element(
          "div.row",
          button("button.small", "Show", () => zoom.to(region.box), { ariaLabel: `Show ${nameOf(region)}` }),
          marks && !frameFault(region) && button("button.small", "Accept", () => accept(region)),
        ),
      );

    function markRow(mark) {
      const oninput = () => (mark.label = kind.value.trim().normalize() || undefined);
      const kind = labelInput({
        value: mark.label ?? "",
        list: "defects",
        ariaLabel: "This mark's own kind",
        placeholder: "The image's kind",
        oninput,
      });
      return element(
        "li",
        element("div.row", element("b.number"), kind),
        button("button.small", "Remove", () => marks.remove(mark)),
      );
    }

    function show() {
      const open = regions.filter((region) => !marks?.all.includes(accepted.get(region)));
      fillWith(regionLayer, open, onPicture);
      fillWith(found, open, regionRow);
      if (marks) fillWith(rows, marks.all, markRow);
    }

    function showAnswer({ verdict, regions: all, heatmap }) {
      regions = all ?? [];
      put(state, !regions.length && (verdict ? "None: the model passes this part." : "The model gives no verdict yet."));
      if (heatmap) {
        const heat = Object.assign(heatLayer(heatmap, model.info.defect_threshold), { hidden: true });
        zoom.image.after(heat);
        const box = element("input", { type: "checkbox", onchange: () => (heat.hidden = !box.checked) });
        put(heatSwitch, element("label.check", box, "Heat map"));
      }
      show();
    }

    async function submit(kind) {
      if (isSaving) return;
      if (marks.all.length && model.isGood(kind))
        throw new Error(`A part that is ${quoted(kind)} has no defects. Type the kind of defect, or remove the marks.`);
      isSaving = true;
      await save(kind, marks.all).finally(() => (isSaving = false));
      close();
    }

    Promise.resolve(answer).then(showAnswer, (error) => put(state, error.message));
    show();
    const editing = marks && [
      element(
        "div.row.spread",
        element("h3", "Marks"),
        button("button.small", "Add a box", () => marks.addAtCentre()),
      ),
      element("p.muted", "Drag over each defect, or accept a region. Arrow keys move a box, and with Shift resize it."),
      rows,
    ];
    return {
      node: element(
        "aside",
        element(
          "div.findings",
          about?.(close),
          element("div.row.spread", element("h3", "Regions"), heatSwitch),
          state,
          found,
          editing,
        ),
        marks &&
          form("form", () => submit(checkLabel(input)), element("div.row", input, element("button.primary", verb))),
        marks && form("form.sound", () => submit(model.info.inspection.good[0]), element("button", "It has no defect")),
      ),
      tools: marks && dragModes(marks),
      isEdited: () => marks && JSON.stringify(marks.all) !== JSON.stringify(given),
      isBusy: () => isSaving,
    };
  };
