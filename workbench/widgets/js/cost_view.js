// What each op of the input costs: totals, memory over the schedule, and tables that sort.

import { byteSize, fill, h, inBatches, magnitude, select } from "./dom.js";
import { MemoryPlot } from "./memory_plot.js";

const ROWS_AT_FIRST = 100;
// A column is its title, the field of a row, and for a figure how it is spelled.
const PLACE = [["Op", "name"], ["Name", "node"], ["Line", "line"]];
const FIGURES = [["FLOPs", "flops", magnitude], ["Accessed", "bytes", byteSize], ["Live at peak", "live_bytes", byteSize]];
const TABLES = {
  ops: ["By op", [...FIGURES, ...PLACE]],
  lines: ["By line", [...FIGURES, ["Line", "line"]]],
  buffers: ["Live at the peak", [["Size", "size", byteSize], ["Shape", "shape"], ["Role", "role"], ...PLACE]],
  collectives: ["Collectives", [["In", "size", byteSize], ["Out", "result_size", byteSize], ["Kind", "kind"], ...PLACE]],
};

export class CostView {
  #stepper;
  #cost = null;
  #table = "ops";
  #order = { field: "flops", sign: -1 };
  #rows = [];
  #body = null;
  #rest = null;
  #plot;
  #scroller = h(".cost-rows");

  constructor(stepper) {
    this.#stepper = stepper;
    this.#plot = new MemoryPlot((op) => stepper.selectIn(0, op));
    this.element = h(".cost", { tabindex: 0, onkeydown: (event) => this.#key(event) });
  }

  controls() {
    const choices = Object.entries(TABLES).filter(([name]) => this.#cost[name].length);
    const titles = choices.map(([name, [title]]) => [name, title]);
    return select("Table", titles, this.#table, (name) => (this.#choose(name), this.#drawTable()));
  }

  load({ stage }) {
    return this.#stepper.channel.recall("cost", { stage });
  }

  show(cost) {
    if (cost === this.#cost) return this.#mark(true);
    this.#cost = cost;
    if (!cost[this.#table].length) this.#choose("ops");
    const total = (figure, words) => h("span", {}, h("b", {}, figure), ` ${words}`);
    const totals = [
      total(magnitude(cost.flops), "FLOPs"),
      total(byteSize(cost.bytes), "accessed"),
      total(byteSize(cost.peak_bytes), "peak memory"),
      h("span.hint", {}, cost.reserved),
    ];
    this.#plot.draw(cost);
    const heading = h(".cost-heading", {}, h(".totals", {}, totals), h(".hint", {}, cost.remarks.join(" ")));
    fill(this.element, heading, cost.steps.length > 0 && this.#plot.element, this.#scroller);
    this.#drawTable();
  }

  // The op of the input that the selection stands for. A stage may lack it, and then the row stays marked.
  get #chosen() {
    const { anchor, selection } = this.#stepper;
    return anchor?.stage === 0 ? anchor.op : (this.#cost.owners[selection] ?? null);
  }

  select() {
    this.#mark(true);
  }

  #mark(reveals) {
    const chosen = this.#chosen;
    const isChosen = (row) => (row.ops ?? [row.op]).includes(chosen);
    const first = this.#rows.findIndex(isChosen);
    while (first >= this.#body.rows.length) this.#rest.click();
    [...this.#body.rows].forEach((row, index) => (row.ariaSelected = isChosen(this.#rows[index])));
    this.#plot.mark(chosen);
    if (!reveals || first < 0) return;
    const [row, frame] = [this.#body.rows[first].getBoundingClientRect(), this.#scroller.getBoundingClientRect()];
    const wasClicked = this.#body.querySelector(":scope > [aria-selected=true]:hover");
    if (!wasClicked && (row.top < frame.top + row.height || row.bottom > frame.bottom))
      this.#scroller.scrollTop += row.top - frame.top - frame.height / 2;
  }

  #choose(table) {
    this.#table = table;
    this.#order = { field: TABLES[table][1][0][1], sign: -1 };
  }

  #drawTable({ reveals = true } = {}) {
    const [columns, { field, sign }] = [TABLES[this.#table][1], this.#order];
    const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
    const rows = this.#cost[this.#table];
    this.#rows = rows.toSorted((a, b) => sign * compare(a[field], b[field]));
    const largest = columns.map(([, name, spell]) => spell && rows.reduce((most, row) => Math.max(most, row[name]), 1));
    const cell = (row, [, name, spell], column) => {
      if (!spell) return h(`td.cost-${name}`, { title: row[name] }, row[name]);
      const style = { backgroundSize: `${(100 * row[name]) / largest[column]}% 70%` };
      return h("td.figure", { style, title: row[name].toLocaleString("en") }, spell(row[name]));
    };
    const line = (row) =>
      h("tr", { onclick: () => this.#stepper.selectIn(0, row.op) }, columns.map((column, n) => cell(row, column, n)));
    this.#body = h("tbody");
    this.#rest = inBatches(this.#rows, ROWS_AT_FIRST, (batch) => this.#body.append(...batch.map(line)));
    const titles = h("thead", {}, h("tr", {}, columns.map((column) => this.#title(column))));
    fill(this.#scroller, h("table", { role: "grid" }, titles, this.#body), this.#rest);
    this.#scroller.scrollTop = 0;
    this.#mark(reveals);
  }

  #title([title, field, spell]) {
    const isSorted = field === this.#order.field;
    const sort = () => {
      this.#order = { field, sign: isSorted ? -this.#order.sign : spell ? -1 : 1 };
      this.#drawTable({ reveals: false });
    };
    const direction = isSorted && (this.#order.sign < 0 ? "descending" : "ascending");
    const label = h("button.link", { type: "button", onclick: sort }, title);
    return h(`th.${spell ? "figure" : ""}`, { "aria-sort": direction }, label);
  }

  #key(event) {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const chosen = this.#chosen;
    const rows = [...new Map(this.#rows.map((row) => [row.op, row])).values()]; // An op may have several buffers.
    const next = rows[rows.findIndex((row) => (row.ops ?? [row.op]).includes(chosen)) + direction];
    if (next) this.#stepper.selectIn(0, next.op);
  }
}
