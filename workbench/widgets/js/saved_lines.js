// The lines of a saved stage, made from the templates and numbers of saved_lines.py.

import { withCuts } from "./cuts.js";

const HOLE = "\x01";

export function runningTotals(steps) {
  let total = 0;
  return Int32Array.from(steps, (step) => (total += step));
}

export class SavedLines {
  #saved;
  #pieces;
  #numbers;
  #uses; // For each template, how many rows have it.
  #turns; // For each row, how many before it have its template.
  #starts; // For each template, where its numbers begin.

  constructor(saved) {
    this.#saved = saved;
    this.ops = runningTotals(saved.ops);
    this.#numbers = runningTotals(saved.numbers);
    this.#pieces = saved.templates.map((template) => template.split(HOLE));
    this.#uses = new Int32Array(saved.templates.length);
    this.#turns = saved.rows.map((template) => this.#uses[template]++);
    this.#starts = [0, ...runningTotals(this.#pieces.map((pieces, n) => (pieces.length - 1) * this.#uses[n]))];
  }

  #fillings(row) {
    const template = this.#saved.rows[row];
    const [first, uses] = [this.#starts[template] + this.#turns[row], this.#uses[template]];
    return this.#pieces[template].slice(1).map((_, hole) => String(this.#numbers[first + hole * uses]));
  }

  whole(row) {
    const fillings = this.#fillings(row);
    return this.#pieces[this.#saved.rows[row]].map((piece, hole) => piece + (fillings[hole] ?? "")).join("");
  }

  // `edited` has the edits and the cuts of a row that a pass edited.
  line(row, edited) {
    const template = this.#saved.rows[row];
    const [pieces, fillings] = [this.#pieces[template], this.#fillings(row)];
    const inWhole = (spans) => {
      let [hole, position, shift] = [0, pieces[0].length, 0];
      const moved = (offset) => {
        for (; hole < fillings.length && position < offset; position += pieces[hole].length + 1) {
          shift += fillings[hole++].length - 1;
        }
        return offset + shift;
      };
      return spans.map((span) => span.map(moved));
    };
    const [edits, cuts] = (edited ?? [[], this.#saved.cuts[template]]).map(inWhole);
    const [text, values] = [withCuts(this.whole(row), cuts), this.#saved.values[row]];
    return { text, op: this.ops[row] || null, values, number: row + 1, cuts, edits };
  }
}
