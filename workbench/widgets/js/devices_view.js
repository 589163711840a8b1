// Which replica and core runs what, how tensors are split, and when host and devices worked.

import { fill, h } from "./dom.js";
import { drawSections } from "./sections.js";

export class DevicesView {
  #stepper;

  constructor(stepper) {
    this.#stepper = stepper;
    this.element = h(".devices", { tabindex: 0 });
  }

  controls() {
    return [];
  }

  load({ stage }) {
    return this.#stepper.channel.recall("devices", { stage });
  }

  show(sections) {
    fill(this.element, drawSections(sections, this.#stepper));
  }

  select() {}
}
