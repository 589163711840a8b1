// Which rows of a document show. A closed fold keeps its first row and hides the rest.

export class Folding {
  #folds;
  #runs = [];

  constructor({ total, folds }) {
    this.total = total;
    this.#folds = new Map(folds.map(([start, end, kind]) => [start, { start, end, kind, isClosed: kind === "same" }]));
    this.#measure();
  }

  at(row) {
    return this.#folds.get(row);
  }

  toggle(fold) {
    fold.isClosed = !fold.isClosed;
    this.#measure();
  }

  reveal(row) {
    for (const fold of this.#folds.values()) {
      if (fold.start + (fold.kind === "same" ? 0 : 1) <= row && row < fold.end) fold.isClosed = false;
    }
    this.#measure();
  }

  rowAt(position) {
    const run = this.#runs.findLast((candidate) => candidate.position <= position);
    return run.row + position - run.position;
  }

  positionOf(row) {
    const run = this.#runs.findLast((candidate) => candidate.row <= row);
    return run.position + row - run.row;
  }

  #measure() {
    let run = { row: 0, position: 0 };
    this.#runs = [run];
    for (const { start, end, isClosed } of this.#folds.values()) {
      if (isClosed && start >= run.row) {
        run = { row: end, position: run.position + start + 1 - run.row };
        this.#runs.push(run);
      }
    }
    this.length = run.position + this.total - run.row;
  }
}
