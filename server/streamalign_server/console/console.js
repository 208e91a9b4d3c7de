// Labels are users' text: they only ever reach the page as text nodes, never as HTML.
const $ = (id) => document.getElementById(id);
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
const POLL_MS = 1500, CHART_POINTS = 100, CLASSES_SHOWN = 200, GROUPS_SHOWN = 6, TEACH_BATCH = 32;
const page = { key: sessionStorage.getItem("key"), shown: null, classes: [], drift: [], files: [], limits: {} };

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, ...[cell].flat())));
const muted = (text) => element("span", { className: "muted" }, text);
const action = (text, work) => element("button", { type: "button", onclick: reporting(work) }, text);

async function request(path, { json, ...options } = {}) {
  const headers = { ...(page.key && { Authorization: `Bearer ${page.key}` }), ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(path, { ...options, headers, ...(json && { body: JSON.stringify(json) }) });
  if (response.ok) return response;
  if (response.status === 401 || response.status === 403) $("key-form").hidden = false;
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}
const get = async (path) => (await request(path)).json();

async function change(path, options = {}) {
  const update = await (await request(`${path}?wait=true`, { method: "POST", ...options })).json();
  const disputed = update.disputed?.length ? [`The model disputes ${update.disputed.length} of these labels.`] : [];
  notify([`Version ${update.version} is ${update.status}.`, ...update.warnings, ...disputed].join(" "));
  await refresh();
}

function notify(text, isError = false) {
  Object.assign($("notice"), { textContent: text, hidden: false, className: isError ? "bad" : "good" });
  clearTimeout(page.noticeTimer);
  page.noticeTimer = setTimeout(() => ($("notice").hidden = true), isError ? 15000 : 5000);
}

/** An event handler that shows its error, and whose button cannot be pressed twice meanwhile. */
function reporting(work) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    button.disabled = true;
    try {
      await work(event);
    } catch (error) {
      notify(error.message, true);
    } finally {
      button.disabled = false;
    }
  };
}

function chart(svg, values, ticks, format, limit) {
  const draw = (tag, attributes, text = "") => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    svg.appendChild(node).textContent = text;
  };
  const y = (value) => 112 - (104 * value) / ticks.at(-1);
  const points = values.map((value, index) => [555 - (513 * (values.length - 1 - index)) / Math.max(values.length - 1, 9), y(value)]);
  svg.replaceChildren();
  for (const tick of ticks) {
    draw("line", { x1: 40, x2: 560, y1: y(tick), y2: y(tick), class: tick === limit ? "limit" : "" });
    draw("text", { x: 34, y: y(tick) + 4 }, format(tick));
  }
  draw("polyline", { points: points.join(" ") });
  if (points.length) draw("circle", { cx: points.at(-1)[0], cy: points.at(-1)[1], r: 3.5 });
}

function showHealth(text, problems) {
  Object.assign($("health"), { textContent: text, className: `pill ${problems.length ? "bad" : "good"}` });
  Object.assign($("problems"), { textContent: problems.join("\n"), hidden: !problems.length });
}

function showModel(model) {
  showHealth(model.problems.length ? "needs attention" : "healthy", model.problems);
  $("about").textContent = `${model.method} · ${model.bundle.backbone} · ${model.device}`;
  $("class-count").textContent = model.class_count.toLocaleString();
  $("samples").textContent = model.samples.toLocaleString();
  $("version").textContent = model.version.toLocaleString();
  $("queued").textContent = model.accepted_version == null ? "–" : Math.max(model.accepted_version - model.version, 0);
  $("held-out").textContent = percent(model.audit?.mix);
  $("accuracy-now").textContent = percent(model.recent_accuracy);
}

function showDrift(drift) {
  const isFull = drift.samples === drift.window;
  if (isFull) page.drift = [...page.drift, drift.score].slice(-CHART_POINTS);
  const verdict = drift.drifted ? "drifted" : drift.class_shifted ? "class mix has shifted" : "steady";
  $("drift-now").textContent = isFull ? verdict : `${drift.samples} of ${drift.window} predictions`;
  $("drift-now").className = !isFull ? "muted" : drift.drifted ? "bad" : "good";
  chart($("drift-chart"), page.drift, [0, drift.threshold, Math.ceil(Math.max(2, ...page.drift))], String, drift.threshold);
}

function showClasses() {
  const filter = $("class-filter").value.toLowerCase();
  const matching = page.classes.filter(({ label }) => label.toLowerCase().includes(filter)).slice(0, CLASSES_SHOWN);
  const move = (verb, label, question) => async () => {
    const to = prompt(question);
    if (to) await change(`classes/${verb}`, { json: { label, to } });
  };
  const remove = (label) => async () => {
    if (confirm(`Delete "${label}" and its stored images?`)) await change("classes/delete", { json: { label } });
  };
  $("classes").replaceChildren(
    ...matching.map(({ label, samples, aliases }) =>
      row([label, muted(aliases.length ? ` also ${aliases.join(", ")}` : "")], muted(`${samples.toLocaleString()} samples`), [
        action("Rename", move("rename", label, `New name for "${label}"`)),
        action("Merge", move("merge", label, `Merge "${label}" into which class?`)),
        action("Delete", remove(label)),
      ]),
    ),
  );
  if (!page.classes.length) $("classes").append(row(muted("None yet. Teach a few images to begin."), ""));
}

function showUpdates(updates) {
  const accuracies = updates.map((update) => update.accuracy_before).filter((share) => share != null).reverse();
  chart($("accuracy-chart"), accuracies, [0, 0.5, 1], (tick) => `${100 * tick}%`);
  $("updates").replaceChildren(
    ...updates.map(({ version, kind, status, samples, disputed, error }) => {
      const retract = async () => confirm(`Take version ${version} back?`) && change(`updates/${version}/retract`);
      const buttons = { applied: action("Retract", retract), failed: action("Retry", () => change(`updates/${version}/retry`)) };
      const note = error ?? (disputed?.length ? `${disputed.length} disputed` : status);
      return row(`v${version}`, kind === "learn" ? `${samples} images` : kind.replace("_", " "), muted(note), (kind === "learn" && buttons[status]) || "");
    }),
  );
}

function showSnapshots(snapshots) {
  $("snapshots").replaceChildren(
    ...snapshots.map(({ name, version, samples }) =>
      row(name, muted(`version ${version}, ${samples.toLocaleString()} samples`), [
        action("Restore", async () => confirm(`Go back to "${name}"?`) && change(`snapshots/${name}/restore`)),
        action("Export", async () => {
          const href = URL.createObjectURL(await (await request(`snapshots/${name}/export`)).blob());
          element("a", { href, download: `${name}.safetensors` }).click();
          URL.revokeObjectURL(href);
        }),
        action("Delete", async () => confirm(`Delete the snapshot "${name}"?`) && change(`snapshots/${name}`, { method: "DELETE" })),
      ]),
    ),
  );
}

function picture(blob, alt) {
  const src = URL.createObjectURL(blob);
  return element("img", { src, alt, onload: () => URL.revokeObjectURL(src) });
}

function reviewGroup({ suggestion, images }) {
  const thumbnails = images.map(({ id, label }) => {
    const button = element("button", { type: "button", title: "Click to leave out", ariaPressed: "true" });
    button.onclick = () => (button.ariaPressed = String(button.ariaPressed !== "true"));
    // Fetched rather than linked, since an img element cannot send a key.
    request(`review/${id}/image`).then(async (reply) => button.append(picture(await reply.blob(), label)), () => (button.ariaPressed = "false"));
    return button;
  });
  const input = element("input", { value: suggestion ?? "", placeholder: "Name this class", ariaLabel: "Label", required: true });
  input.setAttribute("list", "labels");
  const name = async () => {
    const ids = images.filter((_, index) => thumbnails[index].ariaPressed === "true").map(({ id }) => id);
    await change("feedback", { json: { ids, labels: ids.map(() => input.value) } });
    await showReview();
  };
  return element(
    "form",
    { onsubmit: reporting(name) },
    muted(`${images.length} × ${suggestion == null ? "like no known class" : `perhaps ${suggestion}`}`),
    element("div", { className: "thumbnails" }, ...thumbnails),
    element("div", { className: "row" }, input, element("button", {}, "Label all")),
  );
}

async function showReview() {
  const { groups } = await get(`review?limit=${GROUPS_SHOWN}`);
  $("review").replaceChildren(...(groups.length ? groups.map(reviewGroup) : [muted("Images sent with /predict?keep=true gather here.")]));
}

async function predict(file) {
  const body = new FormData();
  body.append("images", file);
  const [answer] = (await (await request("predict?top_k=3", { method: "POST", body })).json()).predictions;
  const bars = answer.top.map(({ label, confidence }) => row(label, element("progress", { value: confidence }), percent(confidence)));
  const warning = answer.unknown ? element("span", { className: "bad" }, "Unlike every known class") : "";
  $("prediction").replaceChildren(picture(file, file.name), element("div", {}, warning, element("table", {}, ...bars)));
}

function choose(files) {
  page.files = [...files];
  $("teach-hint").textContent = page.files.length ? `${page.files.length} chosen` : "Drop images of one class, or choose them";
}

async function teach() {
  if (!page.files.length) throw new Error("Choose some images first.");
  const label = $("teach-label").value;
  while (page.files.length) {
    const batch = page.files.slice(0, Math.min(TEACH_BATCH, page.limits.max_images));
    const body = new FormData();
    for (const file of batch) {
      body.append("images", file);
      body.append("labels", label);
    }
    await change("learn", { body });
    choose(page.files.slice(batch.length)); // after an error, what is left stays chosen
  }
}

function takeFiles(zone, input, take) {
  input.onchange = reporting(async () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) await take(files);
  });
  zone.ondragover = (event) => (event.preventDefault(), zone.classList.add("over"));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = reporting((event) => (zone.classList.remove("over"), take([...event.dataTransfer.files])));
}

/** What the key may not see is left out, and the rest still works. */
const ifAllowed = (promise, target) =>
  promise.catch((error) => {
    if (error.status !== 403) throw error;
    $(target).replaceChildren(muted("This needs a key with a wider scope."));
  });

async function refresh() {
  try {
    const [model, drift] = await Promise.all([get("model"), get("drift")]);
    page.limits = model.limits;
    showModel(model);
    showDrift(drift);
    const state = `${model.model_id} ${model.version} ${model.accepted_version}`;
    if (state === page.shown) return;
    page.classes = [];
    for (let offset = 0; offset != null; ) {
      const reply = await get(`classes?limit=10000&offset=${offset}`);
      page.classes = [...page.classes.slice(0, offset), ...reply.classes];
      offset = reply.next_offset;
    }
    showClasses();
    $("labels").replaceChildren(...page.classes.map(({ label }) => element("option", { value: label })));
    if (model.accepted_version == null) return;
    await ifAllowed(get(`updates?limit=${CHART_POINTS}`).then(({ updates }) => showUpdates(updates)), "updates");
    await ifAllowed(get("snapshots").then(({ snapshots }) => showSnapshots(snapshots)), "snapshots");
    if (page.shown == null) await ifAllowed(showReview(), "review");
    page.shown = state;
  } catch (error) {
    showHealth(error.status === 401 ? "needs a key" : "not answering", [error.message]);
  }
}

$("key-form").onsubmit = reporting(async () => {
  sessionStorage.setItem("key", (page.key = $("key").value.trim()));
  Object.assign(page, { shown: null });
  $("key-form").hidden = true;
  await refresh();
});
$("teach-form").onsubmit = reporting(teach);
$("snapshot-form").onsubmit = reporting(() => change("snapshots", { json: { name: $("snapshot-name").value } }));
$("review-refresh").onclick = reporting(showReview);
$("class-filter").oninput = showClasses;
takeFiles($("predict-drop"), $("predict-file"), (files) => predict(files[0]));
takeFiles($("teach-drop"), $("teach-files"), choose);

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
