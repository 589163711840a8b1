// The IR and its diff. Only the rows on screen exist, and the kernel prints only their pages.

import { button, fill, h, toggle } from "./dom.js";
import { Folding } from "./folding.js";
import { highlight } from "./highlight.js";

const ROW_HEIGHT = 19;
const MARKS = { added: "+", removed: "−", was: "−", changed: "~", moved: "↷", left: "↶" };
const MEANINGS = { was: "before the change", left: "moved away from here", moved: "moved here" };

export class CodeView {
  #stepper;
  #document = null;
  #pages = new Map();
  #folding;
  #cursor = null;
  #value = null;
  #query = "";
  #matches = null;
  #isBrief = true;
  #isSplit = false;
  #sought = null; // What to scroll sideways to, in the row at the cursor.
  #widest = 0;
  #paintedAt = "";

  constructor(stepper) {
    this.#stepper = stepper;
    this.rows = h(".rows", { onclick: (event) => this.#click(event) });
    this.extent = h(".extent", {}, this.rows);
    this.element = h(
      ".code",
      { tabindex: 0, "aria-label": "IR", onscroll: () => this.#scrolled(), onkeydown: (event) => this.#key(event) },
      this.extent,
    );
    this.found = h("span.hint", { "aria-live": "polite" });
    const find = (query, direction) => stepper.guard(() => this.#find(query, direction));
    this.search = h("input.input", {
      type: "search",
      placeholder: "Search  /",
      "aria-label": "Search the IR",
      oninput: (event) => event.target.value || find(""),
      onkeydown: (event) => event.key === "Enter" && find(event.target.value, event.shiftKey ? -1 : 1),
    });
    new ResizeObserver(() => this.#paint()).observe(this.element);
  }

  layoutFor(view) {
    return view === "ir" ? "ir" : this.#isSplit ? "split" : "unified";
  }

  controls(view) {
    const split = (isOn) => ((this.#isSplit = isOn), this.#stepper.refresh());
    const brief = (isOn) => ((this.#isBrief = isOn), (this.#widest = 0), this.#paint());
    return [
      this.found,
      this.search,
      view === "diff" && button("↑", "Previous change (p)", () => this.jump(-1)),
      view === "diff" && button("↓", "Next change (n)", () => this.jump(1)),
      view === "diff" && toggle("Split", "Side by side", this.#isSplit, split),
      toggle("Brief", "Hide unchanged attributes and operand types", this.#isBrief, brief),
    ];
  }

  async load({ stage, view, selection }) {
    const details = { stage, layout: this.layoutFor(view) };
    return { ...details, ...(await this.#stepper.channel.recall("document", { ...details, selection })) };
  }

  show(loaded) {
    this.#document = loaded;
    this.#pages = new Map(Object.entries(loaded.pages).map(([page, rows]) => [Number(page), rows]));
    this.#folding = new Folding(loaded);
    this.#widest = 0;
    this.#value = null;
    this.#sought = null;
    this.#matches = null; // The query stays marked, but its rows are others here.
    fill(this.found);
    this.element.dataset.layout = loaded.layout;
    this.element.scrollTo(0, 0);
    this.#moveTo(loaded.selected_row, true);
  }

  async select(op) {
    const shown = this.#document;
    if (op !== null && !this.#linesAt(this.#cursor).some((line) => line?.op === op)) {
      const row = await this.#stepper.channel.recall("locate", { stage: shown.stage, layout: shown.layout, op });
      if (shown === this.#document) this.#moveTo(row);
    }
    this.#paint();
  }

  jump(direction, rows = this.#document.changes, sought = ".wb-edited") {
    this.#sought = rows.length ? sought : null;
    const from = this.#cursor ?? -1;
    const next = direction > 0 ? (rows.find((row) => row > from) ?? rows[0]) : rows.findLast((row) => row < from);
    this.#moveTo(next ?? rows.at(-1) ?? null, true);
  }

  async #find(query, direction = 1) {
    const shown = this.#document;
    if (query !== this.#query || !this.#matches) {
      const details = { stage: shown.stage, layout: shown.layout, query };
      const matches = query ? await this.#stepper.channel.recall("search", details) : [];
      if (shown !== this.#document) return;
      [this.#query, this.#matches] = [query, matches];
    }
    this.jump(direction, this.#matches, ".wb-found");
    fill(this.found, query && `${this.#matches.indexOf(this.#cursor) + 1} of ${this.#matches.length}`);
  }

  #moveTo(row, shouldCentre = false) {
    this.#cursor = row;
    if (row !== null) {
      this.#folding.reveal(row);
      this.extent.style.height = `${this.#folding.length * ROW_HEIGHT}px`;
      const top = this.#folding.positionOf(row) * ROW_HEIGHT;
      const { scrollTop, clientHeight } = this.element;
      const isOffScreen = top < scrollTop || top + 2 * ROW_HEIGHT > scrollTop + clientHeight;
      if (shouldCentre || isOffScreen)
        this.element.scrollTop = top - ROW_HEIGHT * Math.floor(clientHeight / 3 / ROW_HEIGHT);
    }
    this.#paint();
  }

  #linesAt(row) {
    if (row === null) return [];
    const { stage, layout, page_size: size } = this.#document;
    const [pages, page] = [this.#pages, Math.floor(row / size)];
    if (!pages.has(page)) {
      pages.set(page, []);
      this.#stepper.guard(async () => {
        pages.set(page, await this.#stepper.channel.recall("rows", { stage, layout, page }));
        this.#paint();
      });
    }
    return pages.get(page)[row % size] ?? [];
  }

  #scrolled() {
    if (this.#paintedAt !== `${this.element.scrollTop} ${this.element.scrollLeft}`) this.#paint();
  }

  #paint() {
    if (!this.#document || !this.element.isConnected) return;
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = this.element;
    this.#paintedAt = `${scrollTop} ${scrollLeft}`;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const last = Math.min(this.#folding.length, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1);
    const rows = Array.from({ length: Math.max(0, last - first) }, (_, n) => this.#row(this.#folding.rowAt(first + n)));
    fill(this.rows, rows);
    this.rows.style.cssText = `width: ${clientWidth}px; transform: translateY(${first * ROW_HEIGHT}px)`;
    this.rows.style.setProperty("--wb-scroll", `${-scrollLeft}px`);
    for (const text of this.rows.querySelectorAll(".wb-text")) {
      this.#widest = Math.max(this.#widest, text.offsetWidth - text.parentElement.clientWidth + 16);
    }
    this.extent.style.height = `${this.#folding.length * ROW_HEIGHT}px`;
    this.extent.style.width = this.#widest > 0 ? `${clientWidth + this.#widest}px` : "";
    if (this.#sought) this.#scrollToSought();
  }

  // A line that only gained something has its edit in the row after it.
  #scrollToSought() {
    const rows = [...this.rows.querySelectorAll(".wb-cursor, .wb-cursor + .wb-row")];
    if (rows.some((row) => !row.hasChildNodes())) return; // They have not come from the kernel yet.
    const span = rows.map((row) => row.querySelector(this.#sought)).find(Boolean);
    const room = span?.closest(".wb-clip").clientWidth;
    this.#sought = null;
    this.element.scrollLeft = span && span.offsetLeft + span.offsetWidth > room ? span.offsetLeft - room / 3 : 0;
  }

  #row(row) {
    const fold = this.#folding.at(row);
    if (fold?.kind === "same" && fold.isClosed) {
      return h(".row.same", { "data-row": row, "data-fold": true }, `⋯ ${fold.end - fold.start} unchanged lines`);
    }
    const lines = this.#linesAt(row).map((line) => this.#line(line, fold));
    return h(`.row.${row === this.#cursor ? "cursor" : ""}`, { "data-row": row }, lines);
  }

  #line(line, fold) {
    if (!line) return h(".line.absent");
    const isFoldable = fold?.kind === "region";
    const mark = line.mark === "was" && this.#document.layout === "split" ? "changed" : line.mark;
    const sign = isFoldable ? (fold.isClosed ? "▸" : "▾") : (MARKS[mark] ?? "");
    const text = highlight(line, { isBrief: this.#isBrief, value: this.#value, query: this.#query });
    return h(
      `.line.${line.mark}.${line.op && line.op === this.#stepper.selection ? "selected" : ""}`,
      { "data-op": line.op },
      h("span.line-number", {}, line.number),
      h("span.sign", { "data-fold": isFoldable, title: MEANINGS[line.mark] ?? line.mark }, sign),
      h("span.clip", {}, h("span.text", {}, text, isFoldable && fold.isClosed && h("span.elided", {}, " … "))),
    );
  }

  #click({ target }) {
    const row = target.closest(".wb-row")?.dataset.row;
    if (row === undefined || !getSelection().isCollapsed) return;
    if (target.closest("[data-fold]")) {
      this.#folding.toggle(this.#folding.at(Number(row)));
      return this.#paint();
    }
    this.#cursor = Number(row);
    this.#value = Number(target.dataset.value) || null;
    this.#stepper.select(Number(target.closest(".wb-line")?.dataset.op) || null, { value: this.#value });
  }

  #key(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      const from = this.#cursor === null ? -step : this.#folding.positionOf(this.#cursor);
      this.#cursor = this.#folding.rowAt(Math.max(0, Math.min(this.#folding.length - 1, from + step)));
      if (!this.#folding.at(this.#cursor)?.isClosed) this.#moveTo(this.#cursor);
      this.#stepper.select(this.#linesAt(this.#cursor).findLast(Boolean)?.op ?? null);
    } else if (event.key === "Enter" && this.#folding.at(this.#cursor)) {
      this.#folding.toggle(this.#folding.at(this.#cursor));
      this.#paint();
    } else return;
    event.preventDefault();
  }
}
