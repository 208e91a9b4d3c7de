// When the control that has the focus is redrawn or goes, the focus moves to what took its place.

const CONTROLS = "a[href], button, input, select",
  FIELDS = "input:not([type=checkbox]), select";
const nameOf = (control) => `${control.tagName} ${control.ariaLabel ?? control.textContent}`;
const isShown = (node) => node.checkVisibility();

export function keepFocus(root) {
  let last = null,
    trail = [];

  document.addEventListener("focusin", ({ target }) => {
    if (target.closest("dialog")) return;
    [last, trail] = [root.contains(target) ? target : null, []];
    for (let node = last; node && node !== root; node = node.parentElement) {
      trail.push({
        parent: node.parentElement,
        key: node.dataset.key,
        index: [...node.parentElement.children].indexOf(node),
      });
    }
  });

  function mend() {
    if (!last || isShown(last) || document.querySelector("dialog[open]")) return;
    const { parent, key, index } = trail.find((step) => isShown(step.parent));
    const children = [...parent.children];
    const heir =
      children.find((child) => key && child.dataset.key === key && isShown(child)) ??
      children.slice(index).find(isShown) ??
      children.findLast(isShown) ??
      parent;
    const controls = [heir, ...heir.querySelectorAll(CONTROLS)].filter(
      (each) => each.matches(CONTROLS) && isShown(each),
    );
    // What is being typed was meant for the field that went, so no other field gets it.
    const like = (control) => nameOf(control) === nameOf(last) && !control.matches(FIELDS);
    const target = controls.find(like) ?? (heir.matches(FIELDS) ? parent : heir);
    if (!target.matches(CONTROLS)) target.tabIndex = -1;
    target.focus({ preventScroll: true });
  }

  new MutationObserver(mend).observe(document.body, { childList: true, subtree: true, attributeFilter: ["hidden"] });
}
