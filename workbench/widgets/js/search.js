// The search box. A view that can be searched has a `layout`, and a `find` that selects the next of some matches.

import { fill, h } from "./dom.js";

export class Search {
  query = "";
  #stepper;
  #found = h("span.hint", { "aria-live": "polite" });

  constructor(stepper) {
    this.#stepper = stepper;
    const find = (query, direction) => stepper.guard(() => this.#find(query, direction));
    this.input = h("input.input", {
      type: "search",
      placeholder: "Search  /",
      "aria-label": "Search the IR",
      title: "Search the text of ops and the names of their nodes",
      oninput: (event) => event.target.value || find(""),
      onkeydown: (event) => event.key === "Enter" && find(event.target.value, event.shiftKey ? -1 : 1),
    });
    this.element = h(".search", {}, this.#found, this.input);
  }

  // The query stays marked in another stage, but its matches are others there.
  reset(stage, view) {
    const place = `${stage} ${view?.layout}`;
    if (place !== this.element.dataset.place) fill(this.#found);
    this.element.dataset.place = place;
    this.element.hidden = !view?.find;
  }

  async #find(query, direction = 1) {
    const { stage, onShow: view, channel } = this.#stepper;
    if (!view?.find) return;
    const matches = query ? await channel.recall("search", { stage, layout: view.layout, query }) : [];
    if (stage !== this.#stepper.stage || view !== this.#stepper.onShow) return;
    this.query = query;
    const [position, total] = view.find(matches, direction);
    fill(this.#found, query && (total ? `${position + 1} of ${total.toLocaleString("en")}` : "no match"));
  }
}
