// The rows of a saved stage, as documents.py gives those of a live one. Side 0 is the old stage and side 1 the new.

const [HIDDEN, SAME] = [0, 1];

function runningTotals(steps) {
  let total = 0;
  return Int32Array.from(steps, (step) => (total += step));
}

export class SavedDocument {
  #edits;
  #marks;
  #isSplit;

  constructor(saved, listings, edits, marks, isSplit) {
    [this.saved, this.listings, this.#edits, this.#marks] = [saved, listings, edits, marks];
    saved.pairs ??= saved.steps?.map(runningTotals);
    this.#isSplit = isSplit && Boolean(saved.pairs);
  }

  #at(row, side) {
    const { pairs } = this.saved;
    return pairs ? [pairs[side][row], pairs[side + 2][row]] : [row, side ? SAME : HIDDEN];
  }

  #line(row, side) {
    const [at, mark] = this.#at(row, side);
    if (mark === HIDDEN) return null;
    const { texts, ops, values } = this.listings[side];
    const line = { text: texts[at], op: ops[at], values: values[at], number: at + 1, mark: this.#marks[mark] };
    if (line.mark === "was" || line.mark === "changed") line.edits = this.#edits[this.#at(row, 1)[0]][side];
    return line;
  }

  #where(side, test) {
    const rows = [];
    for (let row = 0; row < this.saved.total; row++) {
      const [at, mark] = this.#at(row, side);
      if (mark > (side ? HIDDEN : SAME) && test(this.listings[side], at)) rows.push(row);
    }
    return rows;
  }

  page(number) {
    const { total, page_size: size } = this.saved;
    return Array.from({ length: Math.min(size, total - number * size) }, (_, offset) => {
      const [old, now] = [0, 1].map((side) => this.#line(number * size + offset, side));
      return this.#isSplit ? [old, now] : [now ?? old];
    });
  }

  locate(op) {
    if (!op) return null;
    const shows = ({ ops }, at) => ops[at] === op;
    return this.#where(1, shows)[0] ?? this.#where(0, shows)[0] ?? null;
  }

  search(query) {
    const matches = ({ texts }, at) => texts[at].toLowerCase().includes(query.toLowerCase());
    return [...new Set([...this.#where(0, matches), ...this.#where(1, matches)])].sort((a, b) => a - b);
  }
}
