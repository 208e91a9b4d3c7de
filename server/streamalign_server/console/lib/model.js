// One model of the server: its routes, and what was last read of it.
import { change, get, getBlob, getDataUrl, send } from "./api.js";

export const HEALTH_MS = 5000; // a server that takes longer to describe itself counts as not answering
const SCOPES = ["predict", "learn", "admin"];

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
  getBlob = (path, options) => getBlob(`${this.path}/${path}`, options);
  getDataUrl = (path, query) => getDataUrl(`${this.path}/${path}`, { query });

  async read(siblings) {
    const info = await get(`${this.path}/model`, { timeout: HEALTH_MS });
    const isSame = info.model_id === this.info?.model_id && info.scope === this.info.scope;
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

  /** Answers once the change is applied, or still queued after the server's `wait_seconds`. */
  async change(path, options) {
    try {
      return await change(`${this.path}/${path}`, { ...options, query: { wait: true } });
    } finally {
      this.refresh();
    }
  }

  /** Each picture brings its own id, so the server learns it once, however often and in whichever batch it is sent. */
  learn(pictures, label) {
    const body = new FormData();
    for (const { file, id } of pictures) {
      body.append("images", file);
      body.append("labels", label);
      body.append("sample_ids", id);
      body.append("names", file.name); // a part's own file name has its quotes escaped
    }
    return this.change("learn", { body });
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
