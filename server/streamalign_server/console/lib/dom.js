// Labels and names are users' text. They reach the page through these functions, which make text nodes and never HTML.

const isProperties = (value) => value?.constructor === Object;
const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `element("p.muted", {hidden: true}, "text", child)`. The properties are optional, and false children are left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(isProperties(children[0]) ? children.shift() : {})) {
    if (name.includes("-") || name === "list") node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...nodes(children));
  return node;
}

export function drawing(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...nodes(children));
  return node;
}

export const put = (parent, ...children) => parent.replaceChildren(...nodes(children));

const madeFrom = new WeakMap();

/** Show one node for each item. An item that is unchanged keeps its node, with its pictures, focus and typed text. */
export function fill(parent, items, make, keyOf = () => "", stateOf = JSON.stringify) {
  const old = new Map([...parent.children].map((node) => [madeFrom.get(node), node]));
  const wanted = items.map((item) => {
    const state = stateOf(item);
    const node = old.get(state) ?? make(item);
    old.delete(state);
    madeFrom.set(node, state);
    node.dataset.key = keyOf(item);
    return node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.children]) if (!kept.has(node)) node.remove();
  let next = parent.firstElementChild;
  for (const node of wanted) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/** `fill` for objects that keep their identity, and for which it is enough to be there. */
export const fillWith = (parent, items, make) => fill(parent, items, make, undefined, (item) => item);

/** Calls run one after another, so a slow answer cannot overwrite a newer one. Calls that wait share one run. */
export function inTurn(work) {
  let last = Promise.resolve(),
    waiting = null;
  function run() {
    waiting = null;
    return work();
  }
  return () => (waiting ??= last = last.then(run, run));
}
