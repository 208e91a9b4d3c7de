import { sendFirstBatch } from "../lib/batches.js";
import { element, fillWith, inTurn, put } from "../lib/dom.js";
import { count, number, some } from "../lib/format.js";
import { link } from "../lib/routes.js";
import { button, empty, heading, pager } from "../parts/controls.js";
import { dropZone } from "../parts/drop.js";
import { notify, notifyLate } from "../parts/notices.js";
import { groupOf } from "./group.js";

const PAGE = 12;
const contentOf = ({ suggestion, images }) => JSON.stringify([suggestion, images.map(({ id }) => id).sort()]);

/** Takes images without labels, for the server to hold. */
function intake(model, afterwards) {
  const state = element("p.muted", { role: "status" });
  let left = [];

  const send = inTurn(async () => {
    const unread = [],
      total = left.length;
    function leaveOut(picture) {
      unread.push(picture.file.name);
      left = left.filter((each) => each !== picture);
    }
    try {
      while (left.length) {
        put(state, `Sending, with ${count(left.length, "image")} to go…`);
        const { sent } = await sendFirstBatch(left, model.info.limits, model.hold, leaveOut);
        left = left.filter((picture) => !sent.includes(picture));
      }
      if (unread.length) notify(`Left out ${some(unread)}, which the server cannot read.`, "warn");
    } catch (error) {
      notifyLate(`${number(left.length)} of ${count(total, "image")} did not reach the review. ${error.message}`);
      left = [];
    }
    put(state);
    await afterwards().catch((error) => notify(error.message, "bad"));
  });

  const zone = dropZone(
    "review-drop",
    "Drop images that have no label yet",
    "The model sorts them, and asks about the most useful first.",
    (pictures) => {
      left.push(...pictures);
      send();
    },
  );
  zone.classList.add("compact");
  return { nodes: [zone, state], isBusy: () => left.length > 0 };
}

export function review(model) {
  let groups = [],
    [isSingly, offset] = [false, 0];
  const [list, summary, nothing, pages] = [
    element("div.groups", { id: "review" }),
    element("span"),
    element("div"),
    element("div.row.pager"),
  ];
  const tabs = [
    element("a", { href: link(model, "review") }, "In groups"),
    element("a", { href: link(model, "review", { singly: true }) }, "One by one"),
  ];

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

  async function read() {
    const page = await model.get("review", { offset, [isSingly ? "images" : "limit"]: PAGE });
    if (page.groups.length || !offset) return page;
    offset = 0;
    return read();
  }

  function whyNone(held) {
    if (!model.info.class_count) return "The model needs a class before it can sort images.";
    if (held) return "The model is reading the images.";
    return [
      "Drop images here, or send them with ",
      element("code", "streamalign predict --keep"),
      " or ",
      element("code", "/predict?keep=true"),
      ".",
    ];
  }

  async function turnTo(place) {
    offset = place;
    await load();
    scrollTo(0, 0);
  }

  const load = inTurn(async () => {
    try {
      const { held, total, groups: found } = await read();
      groups = regroup(found);
      put(
        summary,
        held
          ? `${count(held, "image waits", "images wait")} for a label, the most useful first. In a group, click those that do not belong.`
          : "Label the images that the model learns most from.",
      );
      put(nothing, !groups.length && empty("review", "Nothing to review", whyNone(held)));
      put(pages, pager(offset, PAGE, total, turnTo));
    } finally {
      groups = groups.filter(({ isDone }) => !isDone);
      fillWith(list, groups, ({ node }) => node);
    }
  });

  function enter(query) {
    if (isSingly !== query.has("singly")) [isSingly, offset] = [!isSingly, 0];
    showIntake();
    tabs.forEach((tab, index) => (tab.ariaCurrent = Boolean(index) === isSingly ? "true" : null));
    return load();
  }

  const unlabeled = intake(model, load);
  const showIntake = () => void (unlabeled.nodes[0].hidden = !model.info.class_count);
  const top = heading("Review", summary, button("button", "Refresh", load));
  return {
    node: element(
      "div.stack",
      top,
      unlabeled.nodes,
      element("div.row.filters", element("div.tabs", tabs)),
      list,
      nothing,
      pages,
    ),
    enter,
    // Groups never move by themselves, since someone may be about to click.
    polled() {
      showIntake();
      return groups.length || unlabeled.isBusy() || load();
    },
    hasUnsent: () => unlabeled.isBusy() || groups.some((group) => group.isBegun()),
  };
}
