// All that is known of the selected op; with none selected, what the pass is for.

import { button, fill, h, select } from "./dom.js";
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
    let answer;
    try {
      answer = await channel.recall("inspect", { stage, op: selection, value });
    } catch (error) {
      if (asked === this.#asked) fill(this.element); // What it shows is of another op or stage.
      throw error;
    }
    if (asked !== this.#asked) return;
    const { title, subtitle, sections, has_results: hasResults } = answer;
    const clear = () => this.#stepper.select(null);
    const tools = selection !== null && [hasResults && this.#comparing(), button("×", "Clear the selection (Esc)", clear, "bare")];
    fill(
      this.element,
      h("header", {}, h("div", {}, h("strong", {}, title), h(".hint", {}, subtitle)), tools),
      h(".sections", {}, drawSections(sections, this.#stepper)),
    );
    if (this.element.dataset.op !== String(selection) || value) this.element.scrollTop = 0;
    this.element.dataset.op = selection;
  }

  #comparing() {
    const { outline, entry, actions } = this.#stepper;
    if (!outline.is_live || !entry?.can_run) return null;
    const others = outline.stages.filter((other) => other.can_run && !other.is_idle && other !== entry);
    const choices = others.map(({ index, name, is_inner: isInner }) => [index, isInner ? name : `${index}: ${name}`]);
    const menu = select("Compare its value with that in another stage", [["", "Compare…"], ...choices], "", (other) => {
      menu.value = "";
      if (other) this.#stepper.act("compare", { stage: entry.index, other: Number(other), ...actions.onDevice });
    });
    return others.length > 0 && actions.guarded(menu);
  }
}
