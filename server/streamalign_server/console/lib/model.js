// One model of the server: its routes, and what was last read of it.
import { change, get, getBlob, getDataUrl, pause, send } from "./api.js";
import { sentence } from "./messages.js";

export const HEALTH_MS = 5000; // a server that takes longer to describe itself counts as not answering
const SCOPES = ["predict", "learn", "admin"];

function formOf(pictures) {
  const body = new FormData();
  for (const { file } of pictures) body.append("images", file);
  return body;
}

export class Model {
  info = null;
  classes = [];
  siblings = []; // every model of the server
  views = {};

  /** `refresh` reads the server again, and redraws the page. */
  constructor(name, refresh) {
    Object.assign(this, { name, refresh, path: `models/${encodeURIComponent(name)}` });
  }

  may = (scope) => SCOPES.indexOf(this.info.scope) >= SCOPES.indexOf(scope);
  isGood = (label) => Boolean(this.info.inspection?.good.includes(label));
  get = (path, query) => get(`${this.path}/${path}`, { query });
  post = (path, json) => send(`${this.path}/${path}`, { json });
  getBlob = (path, options) => getBlob(`${this.path}/${path}`, options);
  getDataUrl = (path, query) => getDataUrl(`${this.path}/${path}`, { query });

  /** Without a verdict an inspection's classes mean nothing, and a reject is never likely to be good. */
  likeliest({ top, verdict }) {
    if (!this.info.inspection || verdict === "pass") return top;
    return verdict ? top.filter(({ label }) => !this.isGood(label)) : [];
  }

  async read(siblings) {
    const info = await get(`${this.path}/model`, { timeout: HEALTH_MS });
    const kindOf = ({ model_id, scope, inspection }) => `${model_id} ${scope} ${Boolean(inspection)}`;
    const isSame = this.info && kindOf(info) === kindOf(this.info);
    if (!isSame || info.version !== this.info.version) this.classes = await this.#readClasses();
    if (!isSame) this.views = {};
    Object.assign(this, { info, siblings });
  }

  async #readClasses() {
    const classes = [];
    for (let offset = 0; offset != null;) {
      const page = await this.get("classes", { offset, limit: 10_000 });
      classes.push(...page.classes);
      offset = page.next_offset;
    }
    return classes;
  }

  /**
   * Answers once the change is applied and the page has caught up, or still queued after the server's `wait_seconds`.
   * `seen` is the version that the person decided on. The server refuses the change if a later one bears on it.
   * A retry's answer may be that of a first try which others have followed, and then it `isOvertaken`. A change that
   * `isRepeatable` is made anew instead.
   */
  async change(path, { seen, isRepeatable, query, ...options } = {}) {
    const once = () =>
      change(`${this.path}/${path}`, { ...options, query: { ...query, wait: true, if_version: seen } });
    try {
      const update = await once();
      const isOvertaken = update.duplicate && (await this.get("model")).accepted_version !== update.version;
      return isOvertaken && isRepeatable ? await once() : { ...update, isOvertaken };
    } finally {
      await this.refresh();
    }
  }

  /** The server knows a file by its bytes. Only `again` teaches one under a label that a correction took from it. */
  learn(pictures, label, again = null) {
    const body = formOf(pictures);
    for (const { file } of pictures) {
      body.append("labels", label);
      body.append("names", file.name); // a part's own file name has its quotes escaped
    }
    const marks = pictures.map((picture) => picture.marks ?? null);
    if (marks.some(Boolean)) body.append("marks", JSON.stringify(marks));
    const content = [label, again, marks, pictures.map(({ id }) => id)];
    return this.change("learn", { body, content, query: { again }, isRepeatable: !again });
  }

  /** The report of an update that may still be queued, however long it takes. */
  async outcome(accepted) {
    let update = accepted;
    while (update.status === "queued") {
      await pause(1000);
      update = await this.get(`updates/${accepted.version}`);
    }
    if (update.status === "failed") throw new Error(sentence(update.error));
    return { ...update, warnings: [...(accepted.warnings ?? []), ...(update.warnings ?? [])] };
  }

  async download(path, name, query) {
    const href = URL.createObjectURL(await this.getBlob(path, { query, timeout: null }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    URL.revokeObjectURL(href);
  }

  /** Keep unlabeled pictures for review. */
  hold = (pictures) => send(`${this.path}/predict`, { body: formOf(pictures), query: { keep: true, record: false } });

  /** Trying images here says nothing about the traffic, so it is kept out of drift and the metrics. */
  async predict(file) {
    const body = formOf([{ file }]);
    const {
      version,
      predictions,
      warnings = [],
    } = await send(`${this.path}/predict`, { body, query: { explain: true, record: false } });
    return { ...predictions[0], version, warnings };
  }
}
