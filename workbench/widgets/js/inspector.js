// All that is known of the selected op; with none selected, what the pass is for.

import { button, fill, h, keepingFocus } from "./dom.js";
import { drawSections } from "./sections.js";

export class Inspector {
  #stepper;
  #asked = 0;

  constructor(stepper) {
    this.#stepper = stepper;
    this.element = h("aside.inspector", { "aria-label": "Inspector", tabindex: 0 });
  }

  async refresh(value = null) {
    const { stage, selection, channel } = this.#stepper;
    const asked = ++this.#asked;
    const { title, subtitle, sections } = await channel.recall("inspect", { stage, op: selection, value });
    if (asked !== this.#asked) return;
    const close =
      selection !== null && button("×", "Clear the selection (Esc)", () => this.#stepper.select(null), "bare");
    fill(
      this.element,
      h("header", {}, h("div", {}, h("strong", {}, title), h(".hint", {}, subtitle)), close),
      drawSections(sections, this.#stepper),
    );
    // A narrow layout hides the inspector while nothing is selected.
    keepingFocus(this.element, () => (this.element.dataset.op = selection ?? ""));
  }
}
