// The IR and its diff. Only the rows on screen exist, and the kernel prints only their pages.

import { opened } from "./cuts.js";
import { button, fill, h, toggle } from "./dom.js";
import { Folding } from "./folding.js";
import { highlight } from "./highlight.js";

const ROW_HEIGHT = 19;
const MARKS = { added: "+", removed: "−", was: "↓", changed: "~", moved: "↷", left: "↶" };
const MEANINGS = { was: "before the change", left: "moved away from here", moved: "moved here" };

export class CodeView {
  #stepper;
  #document = null;
  #pages = new Map();
  #folding;
  #cursor = null;
  #value = null;
  #opAtCursor = null; // Known before the cursor's row has come from the kernel.
  #isBrief = true;
  #isSplit = false;
  #sought = null; // What to scroll sideways to, in the row at the cursor.
  #widest = 0;
  #height = 0;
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
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  get layout() {
    return this.#document?.layout;
  }

  #layoutFor(view) {
    return view === "ir" ? "ir" : this.#isSplit ? "split" : "unified";
  }

  controls(view) {
    const split = (isOn) => ((this.#isSplit = isOn), this.#stepper.refresh());
    const brief = (isOn) => ((this.#isBrief = isOn), (this.#widest = 0), this.#paint());
    return [
      view === "diff" && button("↑", "Previous change (p)", () => this.jump(-1)),
      view === "diff" && button("↓", "Next change (n)", () => this.jump(1)),
      view === "diff" && toggle("Split", "Side by side", this.#isSplit, split),
      toggle("Brief", "Hide unchanged attributes and operand types", this.#isBrief, brief),
    ];
  }

  async load({ stage, view, selection }) {
    const details = { stage, layout: this.#layoutFor(view) };
    return { ...details, ...(await this.#stepper.channel.recall("document", { ...details, selection })) };
  }

  show(loaded) {
    this.#document = loaded;
    this.#pages = new Map(Object.entries(loaded.pages).map(([page, rows]) => [Number(page), rows]));
    this.#folding = new Folding(loaded);
    this.#widest = 0;
    this.#value = null;
    this.#sought = null;
    this.#opAtCursor = null;
    this.element.dataset.layout = loaded.layout;
    this.element.scrollTo(0, 0);
    this.#moveTo(loaded.selected_row, true);
  }

  async select(op) {
    const shown = this.#document;
    const isAtCursor = op === this.#opAtCursor;
    this.#opAtCursor = null;
    if (op !== null && !isAtCursor && !this.#linesAt(this.#cursor).some((line) => line?.op === op)) {
      const row = await this.#stepper.channel.recall("locate", { stage: shown.stage, layout: shown.layout, op });
      if (shown === this.#document) this.#moveTo(row);
    }
    this.#paint();
  }

  jump(direction, rows = this.#document.changes, sought = ".wb-edited") {
    this.#sought = rows.length ? sought : null;
    if (!rows.length) return this.#paint();
    const from = this.#cursor ?? -1;
    const next = direction > 0 ? (rows.find((row) => row > from) ?? rows[0]) : rows.findLast((row) => row < from);
    this.#moveTo(next ?? rows.at(-1), true);
  }

  find(matches, direction) {
    const rows = matches.map(([row]) => row);
    this.jump(direction, rows, ".wb-found");
    const position = rows.indexOf(this.#cursor);
    if (position >= 0) {
      this.#opAtCursor = matches[position][1];
      this.#stepper.select(this.#opAtCursor);
      this.#stepper.guard(() => this.#openCuts(this.#cursor, { query: this.#stepper.search.query }));
    }
    return [position, rows.length];
  }

  // Puts back a part of what was cut from a row: from `start` in one `column`, or around a `query` that is out of sight.
  async #openCuts(row, { column, start, query }) {
    const shown = this.#document;
    const { stage, layout, page_size: size } = shown;
    const lines = (await this.#page(Math.floor(row / size)))[row % size];
    for (const [at, line] of lines.entries()) {
      const isWanted = query ? !line?.text.toLowerCase().includes(query.toLowerCase()) : at === column;
      if (!isWanted || !line?.cuts.length) continue;
      const excerpt = await this.#stepper.channel.recall("excerpt", { stage, layout, row, column: at, start, query });
      if (excerpt) lines[at] = opened(line, excerpt);
      if (query && shown === this.#document && row === this.#cursor) this.#sought = ".wb-found";
    }
    this.#paint();
  }

  // A strip or a panel that takes room from the code must not hide the row that was being read.
  #resized() {
    const isSmaller = this.element.clientHeight < this.#height;
    const top = this.#cursor === null ? -1 : this.#folding.positionOf(this.#cursor) * ROW_HEIGHT - this.element.scrollTop;
    if (isSmaller && top >= 0 && top < this.#height) this.#moveTo(this.#cursor);
    this.#height = this.element.clientHeight;
    this.#paint();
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
    const [pages, size] = [this.#pages, this.#document.page_size];
    const page = Math.floor(row / size);
    if (!pages.has(page)) {
      pages.set(page, []);
      this.#stepper.guard(async () => (await this.#page(page), this.#paint()));
    }
    return pages.get(page)[row % size] ?? [];
  }

  async #page(page) {
    const [pages, { stage, layout }] = [this.#pages, this.#document];
    if (!pages.get(page)?.length) pages.set(page, await this.#stepper.channel.recall("rows", { stage, layout, page }));
    return pages.get(page);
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
    const mark = line.mark === "was" && this.layout === "split" ? "→" : (MARKS[line.mark] ?? "");
    const sign = isFoldable ? (fold.isClosed ? "▸" : "▾") : mark;
    const text = highlight(line, { isBrief: this.#isBrief, value: this.#value, query: this.#stepper.search.query });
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
    const line = target.closest(".wb-line");
    if (target.dataset.cut) {
      const place = { column: [...line.parentElement.children].indexOf(line), start: Number(target.dataset.cut) };
      return this.#stepper.guard(() => this.#openCuts(Number(row), place));
    }
    this.#cursor = Number(row);
    this.#value = Number(target.dataset.value) || null;
    this.#stepper.select(Number(line?.dataset.op) || null, { value: this.#value });
  }

  #key(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!this.#document) return;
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
