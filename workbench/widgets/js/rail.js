// The list of stages, by phase. Passes that changed nothing are folded away.

import { button, count, duration, fill, h, toggle } from "./dom.js";

const COUNTS = { added: "+", removed: "−", changed: "~", moved: "↷" };
const STATUSES = {
  agrees: ["✓", "gives the same values"],
  differs: ["✗", "gives other values"],
  fails: ["!", "fails"],
};

export class Rail {
  #stepper;
  #filter = "";
  #showsIdle = false;
  #opened = new Set();

  constructor(stepper) {
    this.#stepper = stepper;
    this.list = h(".stages", { role: "listbox", tabindex: 0, "aria-label": "Stages", onkeydown: (e) => this.#key(e) });
    const filter = h("input.input", {
      type: "search",
      placeholder: "Filter passes",
      "aria-label": "Filter passes",
      oninput: (event) => ((this.#filter = event.target.value.toLowerCase()), this.draw()),
    });
    const idle = toggle("All", "Also list passes that changed nothing", false, (isOn) => {
      this.#showsIdle = isOn;
      this.#opened.clear();
      this.draw();
    });
    this.element = h("nav.rail", {}, h(".bar-row", {}, filter, idle), this.list);
  }

  #isListed(entry) {
    if (this.#filter) return entry.name.toLowerCase().includes(this.#filter) || entry.index === this.#stepper.stage;
    const isWanted = this.#showsIdle || this.#opened.has(entry.index) || entry.index === this.#stepper.stage;
    return isWanted || !entry.is_idle || entry.is_off;
  }

  neighbour(direction) {
    const listed = this.#stepper.outline.stages.filter((entry) => this.#isListed(entry));
    return listed[listed.findIndex((entry) => entry.index === this.#stepper.stage) + direction]?.index;
  }

  draw() {
    const { stages, pending, endings } = this.#stepper.outline;
    const items = [];
    let [phase, hidden] = [null, []];
    const flush = () => {
      const indices = hidden;
      const open = () => (indices.forEach((index) => this.#opened.add(index)), this.draw());
      if (hidden.length && !this.#filter) items.push(h(".idle", { onclick: open }, `${hidden.length} idle`));
      hidden = [];
    };
    for (const entry of stages) {
      if (entry.phase !== phase) {
        flush();
        phase = entry.phase;
        if (phase) items.push(h(".phase", { title: phase }, phase));
      }
      if (this.#isListed(entry)) {
        flush();
        items.push(this.#item(entry));
      } else hidden.push(entry.index);
    }
    flush();
    const onward = button("Continue into the device programs", "", null, "wide");
    const more = pending && this.#stepper.actions.trigger(onward, "lower", () => ({}));
    fill(
      this.list,
      items,
      more,
      endings.map((text) => h("p.ending", {}, text)),
    );
  }

  showCurrent() {
    const find = () => this.list.querySelector(`[data-index="${this.#stepper.stage}"]`);
    const former = this.list.querySelector('[aria-selected="true"]');
    // A step seldom changes which stages are listed, and drawing them all again is half its time.
    if (!find() || !former || this.#filter || former.matches(".wb-quiet")) this.draw();
    else former.setAttribute("aria-selected", "false");
    const item = find();
    if (!item) return;
    item.setAttribute("aria-selected", "true");
    const top = item.getBoundingClientRect().top - this.list.getBoundingClientRect().top + this.list.scrollTop;
    const { scrollTop, clientHeight } = this.list;
    if (top < scrollTop + 30 || top + 60 > scrollTop + clientHeight) this.list.scrollTop = top - clientHeight / 2;
  }

  #item({ index, name, seconds, counts, status, is_idle: isIdle, is_off: isOff, is_inner: isInner }) {
    const changes = Object.entries(counts ?? {}).filter(([kind, number]) => number && kind in COUNTS);
    const [sign, meaning] = STATUSES[status] ?? [];
    return h(
      `.stage.${isIdle ? "quiet" : ""}.${isOff ? "off" : ""}.${isInner ? "inner" : ""}`,
      {
        role: "option",
        "aria-selected": String(index === this.#stepper.stage),
        "data-index": index,
        title: isInner ? name : `${index}: ${name}`,
        onclick: () => this.#stepper.go(index),
      },
      h(".stage-name", {}, h("span", {}, name), sign && h(`span.status.${status}`, { title: meaning }, sign)),
      h(
        ".stage-facts",
        {},
        changes.map(([kind, number]) => h(`span.${kind}`, { title: `Lines ${kind}: ${number}` }, COUNTS[kind], count(number))),
        counts?.lines && `${count(counts.lines)} lines`,
        isOff && "switched off",
        seconds > 0 && h("span.time", {}, duration(seconds)),
      ),
    );
  }

  #key(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    this.#stepper.step(direction);
  }
}
