// The frame around the views: which model and view the address names, and how the server is doing.
import { get, isChanging, key, pause } from "./lib/api.js";
import { element, fill, inTurn } from "./lib/dom.js";
import { keepFocus } from "./lib/focus.js";
import { sentence } from "./lib/messages.js";
import { HEALTH_MS, Model } from "./lib/model.js";
import { ignoreDoublePresses } from "./lib/presses.js";
import { address, link } from "./lib/routes.js";
import { empty, heading } from "./parts/controls.js";
import { ask } from "./parts/dialog.js";
import { icon } from "./parts/icons.js";
import { notify } from "./parts/notices.js";
import { history } from "./views/history.js";
import { line } from "./views/line.js";
import { overview } from "./views/overview.js";
import { predict } from "./views/predict.js";
import { review } from "./views/review.js";
import { samples } from "./views/samples.js";
import { settings } from "./views/settings.js";
import { signIn } from "./views/sign-in.js";
import { teach } from "./views/teach.js";
import { hasUnsavedMarks } from "./views/viewer.js";

const POLL_MS = 2000;
// `make(model)` gives `{node, enter(query), changed(), polled(), hasUnsent()}`, of which only `node` is required.
const VIEWS = {
  overview: { title: "Overview", scope: "predict", make: overview },
  teach: { title: "Teach", scope: "learn", make: teach },
  predict: { title: "Predict", scope: "predict", make: predict },
  line: { title: "Line", scope: "learn", make: line },
  review: { title: "Review", scope: "learn", make: review },
  samples: { title: "Samples", scope: "learn", make: samples },
  history: { title: "History", scope: "learn", make: history },
  settings: { title: "Settings", scope: "predict", make: settings },
};

const $ = (selector) => document.querySelector(selector);
// Views outlive a visit, so that what was typed stays, and teaching goes on for the model that it began with.
const models = new Map();
let shown = null;

function showHealth(text, tone, problems = []) {
  if ($("#health").textContent !== text) Object.assign($("#health"), { textContent: text, className: `pill ${tone}` });
  const lines = problems.join("\n");
  if ($("#problems").textContent !== lines) Object.assign($("#problems"), { textContent: lines, hidden: !lines });
}

function showSwitcher(listed, name) {
  fill(
    $("#switcher select"),
    listed.map((each) => each.name),
    (each) => element("option", { value: each }, each),
  );
  $("#switcher select").value = name;
  $("#switcher").hidden = false;
}

function showSignIn() {
  showHealth("needs a key", "warn");
  if ($("#key-form")) return;
  shown = null;
  $("nav").hidden = $("#switcher").hidden = $("#sign-out").hidden = true;
  $("#view").replaceChildren(signIn(refresh));
  $("main").ariaBusy = "false";
  $("#key").focus();
}

function viewOf(model, name) {
  const { title, scope, make } = VIEWS[name];
  const advice = `It needs a key with the ${scope} scope. Sign out to use another.`;
  const locked = () => ({
    node: element("div", heading(title), empty("lock", "Your key does not open this view", advice)),
  });
  return (model.views[name] ??= model.may(scope) ? make(model) : locked());
}

/** Run a view's loading. If it fails, say so under the heading, and leave it for the next poll. */
async function load(view, work) {
  try {
    await work();
    view.retry = null;
    view.failure?.remove();
  } catch (error) {
    view.retry = work;
    view.failure ??= element("p.callout.bad");
    view.failure.textContent = `This view is not up to date. ${error.message}`;
    view.node.firstElementChild.after(view.failure);
  }
}

function showView(model) {
  const { view: asked, query } = address();
  const name = Object.hasOwn(VIEWS, asked) ? asked : "overview";
  const view = viewOf(model, name),
    before = shown,
    hash = location.hash;
  const state = `${model.info.version} ${model.info.accepted_version}`;
  shown = { model, view, hash, state };
  if (before?.model !== model || before.state !== state) {
    const labels = model.classes.map(({ label }) => label),
      option = (value) => element("option", { value });
    fill($("#labels"), labels, option);
    fill($("#defects"), model.info.inspection ? labels.filter((label) => !model.isGood(label)) : [], option);
  }
  if (before?.view === view && before.hash === hash) {
    const work = before.state !== state && view.changed ? view.changed : (view.retry ?? view.polled);
    return void (work && load(view, work));
  }
  for (const anchor of $("nav").children) {
    Object.assign(anchor, {
      href: link(model, anchor.dataset.view),
      ariaCurrent: anchor.dataset.view === name ? "page" : null,
    });
  }
  $("nav").hidden = false;
  $("#sign-out").hidden = !key.get();
  document.title = `StreamAlign · ${model.name} · ${VIEWS[name].title}`;
  if (before?.view !== view) $("#view").replaceChildren(view.node);
  scrollTo(0, 0);
  $("main").ariaBusy = "true";
  load(view, () => view.enter?.(query)).then(() => shown?.view === view && ($("main").ariaBusy = "false"));
}

const refresh = inTurn(async () => {
  try {
    const { models: listed } = await get("models", { timeout: HEALTH_MS });
    const asked = address().query.get("model");
    const { name } = listed.find((each) => each.name === asked) ?? listed.find((each) => each.default) ?? listed[0];
    if (asked && asked !== name) {
      notify(`There is no model “${asked}” on this server, so this is “${name}”.`, "warn");
      return location.replace(link({ name }, address().view));
    }
    showSwitcher(listed, name);
    if (!models.has(name)) models.set(name, new Model(name, refresh));
    const model = models.get(name);
    await model.read(listed);
    const { problems } = model.info;
    showHealth(
      problems.length ? "needs attention" : "healthy",
      problems.length ? "bad" : "good",
      problems.map(sentence),
    );
    if (address().query.get("model") === asked) showView(model);
  } catch (error) {
    if (error.status === 401) showSignIn();
    else if (error.code === "not_ready") showHealth("not ready", "warn", [error.message]);
    else showHealth(error.code ? "needs attention" : "not answering", "bad", [error.message]);
  }
});

function navigate() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close(); // it belongs to the view that is left
  if (shown && shown.model.name === address().query.get("model")) return showView(shown.model);
  // Until the other model answers, nothing on the page may act on this one.
  shown = null;
  $("nav").hidden = true;
  $("main").ariaBusy = "true";
  $("#view").replaceChildren();
  refresh();
}

const hasUnsent = () =>
  isChanging() ||
  hasUnsavedMarks() ||
  [...models.values()].some(({ views }) => Object.values(views).some((view) => view.hasUnsent?.()));

/** The key goes only once it is certain that the page does. */
function signOut() {
  function work() {
    onbeforeunload = null;
    key.forget();
    location.reload();
  }
  if (!hasUnsent()) return work();
  ask(
    { title: "Sign out?", verb: "Sign out", refusal: "Stay", isDangerous: true, work },
    element("p", "This page has images or labels that have not reached the server. Signing out drops them."),
  );
}

export async function start() {
  const entry = ([name, { title }]) => element("a", { "data-view": name }, icon(name), element("span", title));
  $("nav").append(...Object.entries(VIEWS).map(entry));
  $("#switcher select").onchange = ({ target }) => (location.hash = link({ name: target.value }, address().view));
  $("#sign-out").onclick = signOut;
  onbeforeunload = (event) => void (hasUnsent() && event.preventDefault());
  addEventListener("hashchange", navigate);
  // A file dropped beside its zone would otherwise replace the page.
  for (const type of ["dragover", "drop"]) {
    addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  }
  keepFocus($("main"));
  ignoreDoublePresses();
  for (;;) {
    await refresh();
    await pause(POLL_MS);
  }
}
