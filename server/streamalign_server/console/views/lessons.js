// The queue of the Teach view. A lesson's images and label are fixed when it joins.
import { sendFirstBatch } from "../lib/batches.js";
import { element, put } from "../lib/dom.js";
import { count, number, quoted, some } from "../lib/format.js";
import { explainItem, sentence } from "../lib/messages.js";
import { link } from "../lib/routes.js";
import { button, card, meter } from "../parts/controls.js";
import { notifyLate } from "../parts/notices.js";

class Lesson {
  learned = 0;
  known = 0;
  withheld = [];
  #status = element("span.muted");
  #bar = element("div");
  #notes = element("ul.notes");
  #said = new Set();

  /** `insist(pictures)` queues a lesson that is taught `again`. */
  constructor(model, pictures, label, again, insist) {
    Object.assign(this, { model, label, again, insist, left: pictures, total: pictures.length });
    const name = element("a.label", { href: link(model, "samples", { label }) }, label);
    this.node = element("li", element("div.row.spread", name, this.#status), this.#bar, this.#notes);
    this.#show("Waiting");
  }

  #show(state, tone) {
    const known = this.known > 0 && `, ${number(this.known)} known already`;
    put(this.#status, `${state} · ${number(this.learned)} of ${count(this.total, "image")} learned`, known);
    put(this.#bar, meter(1 - this.left.length / this.total, tone));
  }

  #note(tone, text) {
    if (!this.#said.has(text)) this.#notes.append(element(`li.${tone}`, text));
    this.#said.add(text);
  }

  #leaveOut = (picture, problem) => {
    this.left = this.left.filter((each) => each !== picture);
    this.#note("bad", `Left out ${picture.file.name}. ${explainItem(problem)}`);
  };

  async #sendBatch() {
    const send = async (pictures) => this.model.outcome(await this.model.learn(pictures, this.label, this.again));
    const { answer, sent } = await sendFirstBatch(this.left, this.model.info.limits, send, this.#leaveOut);
    this.left = this.left.filter((picture) => !sent.includes(picture));
    if (!answer) return;
    const { skipped = [], withheld = [], corrected = [] } = answer;
    this.learned += sent.length - skipped.length;
    this.known += skipped.length - withheld.length;
    this.withheld.push(...withheld.map((index) => sent[index]));
    for (const index of corrected)
      this.#note("warn", `${sent[index].file.name} had another label, and now has this one.`);
    for (const warning of answer.warnings ?? []) {
      this.#note("warn", sentence(warning.replace(/^image (\d+)/, (_, index) => `the image ${sent[index].file.name}`)));
    }
    for (const { index, suggestion } of answer.disputed ?? []) {
      this.#note("warn", `${sent[index].file.name} was learned, but looks like ${quoted(suggestion)}.`);
    }
  }

  #offerWithheld() {
    const names = some(this.withheld.map(({ file }) => file.name));
    const anyway = button("button.small", "Teach anyway", () => {
      this.insist(this.withheld);
      note.remove();
    });
    const note = element("li.warn", `Left out ${names}, since a correction took this label away. `, anyway);
    this.#notes.prepend(note);
  }

  async run() {
    try {
      while (this.left.length) {
        this.#show("Teaching");
        await this.#sendBatch();
      }
      this.#show("Done", this.learned + this.known === this.total ? "good" : "warn");
    } catch (error) {
      this.#show("Stopped", "bad");
      throw error;
    } finally {
      if (this.withheld.length) this.#offerWithheld();
    }
  }
}

/** `giveBack(pictures, label, problem)` gets what a lesson could not send. */
export function lessons(model, giveBack) {
  const list = element("ul.lessons", { id: "lessons" });
  const node = Object.assign(card("Taught from this page", null, list), { hidden: true });
  let last = Promise.resolve(),
    waiting = 0;

  function add(pictures, label, again) {
    const lesson = new Lesson(model, pictures, label, again, (withheld) => add(withheld, label, true));
    list.prepend(lesson.node);
    node.hidden = false;
    waiting++;
    last = last
      .then(() => lesson.run())
      .catch((error) => {
        giveBack(lesson.left, label, error.message);
        if (!node.isConnected)
          notifyLate(`Teaching ${quoted(label)} stopped. The rest of its images are back under Teach.`, "bad");
      })
      .finally(() => waiting--);
  }

  return { node, add, isBusy: () => waiting > 0 };
}
