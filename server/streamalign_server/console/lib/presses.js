// One press is one action. The second half of a double press would land on whatever took the first one's place.

const DOUBLE_MS = 500,
  DOUBLE_PX = 8;

/** Buttons with `data-repeats`, such as those that zoom, count every press. */
export function ignoreDoublePresses() {
  let last = null;
  const isNear = ({ clientX, clientY }) => Math.hypot(clientX - last.x, clientY - last.y) <= DOUBLE_PX;

  function isSecond(event, control) {
    if (control === last?.control && control.matches("[data-repeats], [aria-pressed], label")) return false;
    if (event.detail > 1) return true;
    if (!last || event.timeStamp - last.time > DOUBLE_MS) return false;
    // A press by keyboard has no place, but the focus goes from a button that is gone to its like.
    return event.detail ? isNear(event) : !last.control.isConnected && control.textContent === last.control.textContent;
  }

  function onClick(event) {
    const control = event.target.closest("button, a, label");
    if (!control || !event.isTrusted) return;
    if (isSecond(event, control)) {
      event.preventDefault();
      event.stopPropagation();
    } else last = { control, time: event.timeStamp, x: event.clientX, y: event.clientY };
  }

  function onKey(event) {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
    else if (event.key !== "Enter" && event.key !== " ") last = null;
  }

  addEventListener("click", onClick, true);
  addEventListener("keydown", onKey, true);
  addEventListener("input", () => (last = null), true);
  addEventListener("pointermove", (event) => last && !isNear(event) && (last = null));
}
