// The rows of a saved stage, as documents.py gives those of a live one. Side 0 is the old stage and side 1 the new.

import { runningTotals, stepped } from "./saved_lines.js";

const [HIDDEN, SAME] = [0, 1];
const CHARACTERS_OPENED = 2000;
const CHARACTERS_AROUND_A_MATCH = 60;

// From a digit for each mark: the rows of both sides, and then their marks. Each side has its rows in order.
function pairsOf(digits) {
  const marks = digits.map((side) => Array.from(side, Number));
  const rows = marks.map((side) => runningTotals(side.map((mark) => Number(mark !== HIDDEN))).map((count) => count - 1));
  return [...rows, ...marks];
}

export class SavedDocument {
  #edits;
  #marks;
  #isSplit;

  constructor(saved, listings, edits, marks, isSplit) {
    [this.saved, this.listings, this.#marks] = [saved, listings, marks];
    saved.pairs ??= saved.marks && pairsOf(saved.marks);
    if (saved.pairs) {
      const spansByRow = (rows, side) => new Map(rows.map((row, n) => [row, edits.spans[edits.kinds[n]][side]]));
      this.#edits = edits.bySide ??= edits.rows.map(stepped).map(spansByRow);
    }
    this.#isSplit = isSplit && Boolean(saved.pairs);
  }

  #at(row, side) {
    const { pairs } = this.saved;
    return pairs ? [pairs[side][row], pairs[side + 2][row]] : [row, side ? SAME : HIDDEN];
  }

  #sidesOf(row) {
    return this.#isSplit ? [0, 1] : [Number(this.#at(row, 1)[1] !== HIDDEN)];
  }

  #line(row, side) {
    const [at, mark] = this.#at(row, side);
    if (mark === HIDDEN) return null;
    return { ...this.listings[side].line(at, this.#edits?.[side].get(at)), mark: this.#marks[mark] };
  }

  // The rows that pass `test`, each with its op.
  #where(side, test) {
    const found = [];
    for (let row = 0; row < this.saved.total; row++) {
      const [at, mark] = this.#at(row, side);
      const listing = this.listings[side];
      if (mark > (side ? HIDDEN : SAME) && test(listing, at)) found.push([row, listing.ops[at]]);
    }
    return found;
  }

  page(number) {
    const { total, page_size: size } = this.saved;
    const rows = Array.from({ length: Math.min(size, total - number * size) }, (_, offset) => number * size + offset);
    return rows.map((row) => this.#sidesOf(row).map((side) => this.#line(row, side)));
  }

  excerpt({ row, column, start = 0, query }) {
    const side = this.#sidesOf(row)[column];
    const text = this.listings[side].whole(this.#at(row, side)[0]);
    if (!query) return [start, text.slice(start, start + CHARACTERS_OPENED)];
    const found = text.toLowerCase().indexOf(query.toLowerCase());
    const from = Math.max(0, found - CHARACTERS_AROUND_A_MATCH);
    return found < 0 ? null : [from, text.slice(from, found + query.length + CHARACTERS_AROUND_A_MATCH)];
  }

  locate(op) {
    if (!op) return null;
    const shows = ({ ops }, at) => ops[at] === op;
    return this.#where(1, shows)[0]?.[0] ?? this.#where(0, shows)[0]?.[0] ?? null;
  }

  // `nodes` has the names of nodes by op. An op's first row stands for its node.
  search(query, nodes) {
    const has = (text) => text?.toLowerCase().includes(query.toLowerCase());
    const matchesOf = (side) => {
      const { ops } = this.listings[side];
      const firstRows = new Map([...ops.entries()].reverse().map(([at, op]) => [op, at]));
      const isNamed = (at) => firstRows.get(ops[at]) === at && has(nodes.get(ops[at]));
      return this.#where(side, (listing, at) => has(listing.whole(at)) || isNamed(at));
    };
    return [...new Map([...matchesOf(0), ...matchesOf(1)])].sort(([a], [b]) => a - b);
  }
}
