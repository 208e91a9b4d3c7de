// One model of the server: its routes, and what was last read of it.
import { change, get, getBlob, getDataUrl, send } from "./api.js";

export const HEALTH_MS = 5000; // a server that takes longer to describe itself counts as not answering
const SCOPES = ["predict", "learn", "admin"];

function formOf(pictures) {
  const body = new FormData();
  for (const { file } of pictures) {
    body.append("images", file);
    body.append("names", file.name); // a part's own file name has its quotes escaped
  }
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
  get = (path, query) => get(`${this.path}/${path}`, { query });
  post = (path, json) => send(`${this.path}/${path}`, { json });
  getBlob = (path, options) => getBlob(`${this.path}/${path}`, options);
  getDataUrl = (path, query) => getDataUrl(`${this.path}/${path}`, { query });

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
    for (const _ of pictures) body.append("labels", label);
    const content = [label, again, pictures.map(({ id }) => id)];
    return this.change("learn", { body, content, query: { again }, isRepeatable: !again });
  }

  /** Trying images here says nothing about the traffic, so it is kept out of drift and the metrics. */
  async predict(file) {
    const body = new FormData();
    body.append("images", file);
    const {
      version,
      predictions,
      warnings = [],
    } = await send(`${this.path}/predict`, { body, query: { explain: true, record: false } });
    return { ...predictions[0], version, warnings };
  }
}
