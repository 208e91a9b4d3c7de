const NUMBER = new Intl.NumberFormat("en"),
  AGO = new Intl.RelativeTimeFormat("en");
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

export const number = (value) => NUMBER.format(value);
export const percent = (share, digits = 1) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const quoted = (text) => `“${text}”`;
export const date = (seconds) => (seconds ? DATE.format(1000 * seconds) : "");
/** To the second if it is today. */
export const moment = (seconds) =>
  new Date(1000 * seconds).toDateString() === new Date().toDateString() ? CLOCK.format(1000 * seconds) : date(seconds);

export const bytes = (value) =>
  value < 1e9 ? `${number(Math.ceil(value / 1e6))}\u00a0MB` : `${number(Number((value / 1e9).toFixed(1)))}\u00a0GB`;

export function ago(seconds) {
  const passed = Date.now() / 1000 - seconds;
  const [unit, length] = UNITS.find(([, length]) => passed >= length) ?? [];
  return unit ? AGO.format(-Math.floor(passed / length), unit) : "just now";
}

/** "a, b, c and 4 more". */
export function some(texts, total = texts.length, most = 3) {
  const shown = texts.slice(0, most);
  return shown.join(", ") + (total > shown.length ? ` and ${number(total - shown.length)} more` : "");
}
