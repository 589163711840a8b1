// Colours a graph's nodes by the cost of the op of the input that each came from.

import { byteSize, h, magnitude, select } from "./dom.js";

const MEASURES = {
  flops: ["FLOPs", magnitude],
  bytes: ["accessed", byteSize],
  live_bytes: ["live at peak", byteSize],
};

export class Heat {
  #stepper;
  #measure = "";

  constructor(stepper) {
    this.#stepper = stepper;
  }

  control() {
    const choices = [["", "No heat"], ...Object.entries(MEASURES).map(([name, [title]]) => [name, `Heat: ${title}`])];
    const choose = (measure) => ((this.#measure = measure), this.#stepper.refresh());
    return this.#stepper.outline.is_live && select("Heat", choices, this.#measure, choose);
  }

  // A program that has no cost still has a graph, so the failure becomes the legend.
  async load(stage) {
    if (!this.#measure) return null;
    return this.#stepper.channel.recall("cost", { stage }).catch((error) => ({ failure: error.message }));
  }

  // Returns the legend.
  paint(svg, cost) {
    if (!cost || !this.#measure) return null;
    if (!cost.ops) return h("span", { title: cost.failure }, `No heat: ${cost.failure}`);
    const [title, spell] = MEASURES[this.#measure];
    const figures = new Map(cost.ops.map((row) => [row.op, row[this.#measure]]));
    const nodes = [...svg.querySelectorAll(".node[id^=op]")];
    const figureOf = (node) => figures.get(cost.owners[node.id.slice(2)]) ?? 0;
    const most = cost.ops.reduce((largest, row) => Math.max(largest, row[this.#measure]), 0);
    for (const node of nodes.filter(figureOf)) {
      node.classList.add("wb-hot");
      node.style.setProperty("--wb-heat", `${10 + 60 * Math.sqrt(figureOf(node) / most)}%`);
      node.querySelector("a")?.setAttribute("title", `${spell(figureOf(node))} ${title}`);
    }
    return h("span.swatch.heat", {}, `up to ${spell(most)} ${title}, on ${cost.target}`);
  }
}
