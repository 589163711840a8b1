// The lines of saved stages, made from the templates, ids and names of saved_lines.py.

import { withCuts } from "./cuts.js";

const HOLE = "\n";
const UNNAMED = "<<UNKNOWN SSA VALUE>>";

export function runningTotals(steps) {
  let total = 0;
  return steps.map((step) => (total += step));
}

// The numbers whose `steps` these are.
export function stepped([differences, repeats]) {
  const numbers = [];
  let total = 0;
  differences.forEach((difference, n) => {
    for (let turn = 0; turn < repeats[n]; turn++) numbers.push((total += difference));
  });
  return numbers;
}

// The distinct lines of all stages.
export class SavedLines {
  #templates; // For each line, its template.
  #pieces; // For each template, the text around its holes.
  #cuts;
  #ids;
  #uses; // For each template, how many lines have it.
  #turns; // For each line, how many before it have its template.
  #starts; // For each template, where its ids begin.

  constructor({ templates, blobs, cuts, lines, ids }) {
    const whole = (template) => [template].flat().map((piece) => (typeof piece === "number" ? blobs[piece] : piece));
    this.#pieces = templates.map((template) => whole(template).join("").split(HOLE));
    [this.#templates, this.#cuts, this.#ids] = [lines, cuts, stepped(ids)];
    this.#uses = new Int32Array(templates.length);
    this.#turns = lines.map((template) => this.#uses[template]++);
    this.#starts = [0, ...runningTotals(this.#pieces.map((pieces, n) => pieces.length * this.#uses[n]))];
  }

  // Column 0 has the line's op, and the others the values in its holes.
  id(line, column) {
    const template = this.#templates[line];
    return this.#ids[this.#starts[template] + column * this.#uses[template] + this.#turns[line]];
  }

  at(line) {
    const [pieces, cuts] = [this.#pieces, this.#cuts].map((table) => table[this.#templates[line]]);
    return { pieces, cuts, values: pieces.slice(1).map((_, hole) => this.id(line, hole + 1)) };
  }
}

export class SavedListing {
  #table;
  #lines;
  #names = new Map();

  constructor(table, saved) {
    [this.#table, this.#lines] = [table, stepped(saved.lines)];
    this.ops = this.#lines.map((line) => table.id(line, 0));
    for (const [stem, ...columns] of saved.names) {
      const [values, numbers] = columns.map(stepped);
      values.forEach((value, n) => this.#names.set(value, numbers[n] < 0 ? stem : stem + numbers[n]));
    }
  }

  #filled(row) {
    const { pieces, cuts, values } = this.#table.at(this.#lines[row]);
    const names = values.map((value, hole) => {
      const name = this.#names.get(value) ?? UNNAMED;
      return /^:\d/.test(pieces[hole + 1]) ? name.replace(/#0$/, "") : name; // `%1:2` defines `%1#0` and `%1#1`.
    });
    return { pieces, cuts, values, names, whole: pieces.map((piece, hole) => piece + (names[hole] ?? "")).join("") };
  }

  whole(row) {
    return this.#filled(row).whole;
  }

  // `edited` has the edits and the cuts of a row that a pass edited.
  line(row, edited) {
    const { pieces, names, whole, ...line } = this.#filled(row);
    const inWhole = (spans) => {
      let [hole, position, shift] = [0, pieces[0].length, 0];
      const moved = (offset) => {
        for (; hole < names.length && position < offset; position += pieces[hole].length + 1) {
          shift += names[hole++].length - 1;
        }
        return offset + shift;
      };
      return spans.map((span) => span.map(moved));
    };
    const [edits, cuts] = (edited ?? [[], line.cuts]).map(inWhole);
    const values = Object.fromEntries(names.map((name, hole) => [name, line.values[hole]]));
    return { text: withCuts(whole, cuts), op: this.ops[row], values, number: row + 1, cuts, edits };
  }
}
