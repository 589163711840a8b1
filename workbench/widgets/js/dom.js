// Building elements. Children that are strings become text nodes, so a module's names are never markup.

const BATCH = 500;

export function h(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean).map((name) => `wb-${name}`));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  const content = children.flat(Infinity).filter((child) => child || child === 0);
  keepingFocus(element, () => element.replaceChildren(...content));
  return element;
}

// If a change removes or hides what has the focus, the view takes it. Otherwise the next key would go to the notebook.
export function keepingFocus(element, change) {
  const focused = document.activeElement;
  const stepper = element.contains(focused) && element.closest(".wb-stepper");
  change();
  if (!stepper) return;
  const heir = focused.checkVisibility() ? focused : stepper.querySelector(".wb-pane > [tabindex]");
  (heir ?? stepper).focus({ preventScroll: true });
}

export function button(label, title, onclick, classes = "") {
  return h(`button.button.${classes}`, { type: "button", title, onclick }, label);
}

export function toggle(label, title, isOn, onchange) {
  const element = button(label, title, () => {
    isOn = !isOn;
    element.setAttribute("aria-pressed", isOn);
    onchange(isOn);
  });
  element.setAttribute("aria-pressed", isOn);
  return element;
}

export function select(label, options, value, onchange) {
  const choices = options.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select.select", { "aria-label": label, title: label, onchange: (e) => onchange(e.target.value) }, choices);
}

export function more(label, onclick) {
  return h("button.link.more", { type: "button", onclick }, label);
}

// Draws the first `atFirst` items. Returns a button that counts the rest and draws further ones, if there are any.
export function inBatches(items, atFirst, draw, adjective = "more") {
  let drawn = 0;
  const element = more("", () => drawUpTo(drawn + BATCH));
  const drawUpTo = (end) => {
    draw(items.slice(drawn, end));
    drawn = Math.min(end, items.length);
    element.textContent = `… ${(items.length - drawn).toLocaleString("en")} ${drawn ? adjective : "to show"}`;
    if (drawn === items.length) keepingFocus(element, () => element.remove());
  };
  drawUpTo(items.length === atFirst + 1 ? items.length : atFirst); // The button would take the last one's place.
  return drawn < items.length && element;
}

export function notice(text) {
  return h(".notice", {}, text);
}

export function count(number) {
  return number >= 10000 ? `${Math.round(number / 1000)}k` : String(number);
}

export function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(1)} s`;
  return seconds >= 0.001
    ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`
    : `${Math.round(seconds * 1e6)} µs`;
}

export function magnitude(number) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return power ? `${(number / 1000 ** power).toFixed(2)} ${" kMGTP"[power]}` : String(number);
}

export function byteSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(2)} ${" KMGT"[power]}iB` : `${bytes} B`;
}
