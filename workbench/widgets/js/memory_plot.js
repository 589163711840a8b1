// The bytes that are live at each instruction of the schedule, and among them those of the chosen op.

import { byteSize, fill, h } from "./dom.js";

export class MemoryPlot {
  #cost = null;
  #most = 1;
  #all = shape("path", "live");
  #own = shape("path", "own");
  #peak = shape("path", "peak");
  #svg = shape("svg", "memory");
  #caption = h("span");
  #ownCaption = h("span.own-caption");

  // `choose` is given the op of the step that is clicked.
  constructor(choose) {
    this.#svg.setAttribute("preserveAspectRatio", "none");
    this.#svg.setAttribute("role", "img");
    this.#svg.setAttribute("aria-label", "Live memory over the schedule");
    this.#svg.append(this.#all, this.#own, this.#peak);
    this.#svg.onclick = (event) => choose(this.#cost.steps[this.#stepAt(event)][0]);
    this.#svg.onpointermove = (event) => this.#describe(this.#stepAt(event));
    this.#svg.onpointerleave = () => this.#describe(this.#cost.peak_step);
    this.element = h(".memory-plot", {}, this.#svg, h(".axis", {}, this.#caption, this.#ownCaption));
  }

  draw(cost) {
    this.#cost = cost;
    if (!cost.steps.length) return;
    this.#most = Math.max(1, cost.steps[cost.peak_step][2]);
    this.#svg.setAttribute("viewBox", `0 -0.08 ${cost.steps.length} 1.08`);
    this.#all.setAttribute("d", this.#area(cost.steps.map(([, , live]) => live)));
    this.#peak.setAttribute("d", `M${cost.peak_step + 0.5} -1V1`);
    this.#describe(cost.peak_step);
  }

  mark(chosen) {
    const sizes = this.#cost.steps.map(() => 0);
    for (const [op, size, first, last] of this.#cost.lifetimes) {
      for (let step = first; op === chosen && step <= last; step++) sizes[step] += size;
    }
    this.#own.setAttribute("d", this.#area(sizes));
    const most = sizes.reduce((a, b) => Math.max(a, b), 0);
    fill(this.#ownCaption, chosen !== null && (most ? `selected op: up to ${byteSize(most)}` : "selected op: no buffer"));
  }

  #area(sizes) {
    return `M0 1${sizes.map((size) => `V${1 - size / this.#most}h1`).join("")}V1Z`;
  }

  #stepAt({ clientX }) {
    const [{ left, width }, { length }] = [this.#svg.getBoundingClientRect(), this.#cost.steps];
    return Math.max(0, Math.min(length - 1, Math.floor(((clientX - left) / width) * length)));
  }

  #describe(step) {
    const { steps, peak_step: peak, program } = this.#cost;
    const [, instruction, live] = steps[step];
    const where = `%${instruction}, step ${step + 1} of ${steps.length} in ${program}`;
    fill(this.#caption, `${step === peak ? "Peak: " : ""}${byteSize(live)} live at ${where}`);
  }
}

function shape(tag, name) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.classList.add(`wb-${name}`);
  return element;
}
