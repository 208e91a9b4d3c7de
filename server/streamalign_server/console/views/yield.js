// All traffic over time, kept or not: the share that passed, or of a classifier the share that it was sure of.
import { element, fill, inTurn, put } from "../lib/dom.js";
import { count, date, number, percent } from "../lib/format.js";
import { chart } from "../parts/chart.js";
import { card, figure, select } from "../parts/controls.js";

const HOUR = 3600;
// Seconds in all, and in a step.
const PERIODS = {
  "The last hour": [HOUR, 60],
  "The last 24 hours": [24 * HOUR, HOUR / 2],
  "The last 30 days": [30 * 24 * HOUR, 12 * HOUR],
};
const FLOORS = [0.98, 0.9, 0.8, 0.5, 0];
const INSPECTION = {
  words: ["Parts", "Yield", "Rejects"],
  split: ({ passes, rejects }) => [passes, rejects],
};
const CLASSIFIER = {
  words: ["Predictions", "Sure answers", "Unsure answers"],
  split: ({ predictions, unsure }) => [predictions - unsure, unsure],
};
const shareOf = ([good, bad]) => (good + bad ? good / (good + bad) : null);

export function yieldOverTime(model) {
  const { words, split } = model.info.inspection ? INSPECTION : CLASSIFIER;
  const [numbers, plot, axis] = [
    element("div.figures.three"),
    element("div.plot", { id: "yield-chart" }),
    element("div.row.spread.axis"),
  ];
  const names = Object.keys(PERIODS);
  const period = select(Object.fromEntries(names.map((name) => [name, name])), names[0], {
    ariaLabel: "Period",
    onchange: () => show().catch(() => {}), // the next poll tells of a failure
  });

  const show = inTurn(async () => {
    const [name, now] = [period.value, Date.now() / 1000],
      [seconds, step] = PERIODS[name];
    // The hour is the server's own, so that a wrong clock here does not hide the latest parts.
    const { counts } = await model.get("predictions/counts", { step, since: seconds > HOUR ? now - seconds : null });
    const sum = (field) => counts.reduce((total, each) => total + each[field], 0);
    const all = Object.fromEntries(["predictions", "passes", "rejects", "unsure"].map((field) => [field, sum(field)]));
    const [good, bad] = split(all),
      shares = counts.map((each) => shareOf(split(each)));
    fill(
      numbers,
      [
        ["line-count", words[0], number(all.predictions), name],
        ["line-yield", words[1], percent(shareOf([good, bad])), `Of ${count(good + bad, "answer")}`],
        ["line-rejects", words[2], number(bad), name],
      ],
      figure,
    );
    const floor = FLOORS.find((each) => shares.every((share) => (share ?? 1) >= each));
    put(
      plot,
      good + bad
        ? chart(`${words[1]} over time`, shares, [floor, (floor + 1) / 2, 1], (tick) => percent(tick, 0))
        : element("div.waiting", "Nothing was counted in this time"),
    );
    put(axis, good + bad > 0 && [element("small", date(counts[0].time)), element("small", "now")]);
  });

  return { node: element("div.stack", numbers, card(`${words[1]} over time`, period, plot, axis)), show };
}
