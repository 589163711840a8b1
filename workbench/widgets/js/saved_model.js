// Stands in for the kernel in a saved page, which holds every answer that stepping needs.

import { SavedDocument } from "./saved_document.js";
import { SavedLines, SavedListing, stepped } from "./saved_lines.js";

const KEPT = 16;

export class SavedModel {
  #listeners = [];
  #saved;
  #table;
  #unpacked = new Map();

  constructor(saved) {
    this.#saved = saved;
  }

  get(name) {
    return this.#saved.traits[name];
  }

  set(name, value) {
    this.#saved.traits[name] = value;
  }

  save_changes() {}

  on(event, listener) {
    if (event === "msg:custom") this.#listeners.push(listener);
  }

  async send({ request_id, question, details }) {
    const answer = await this[question]?.(details);
    const error = answer === undefined && "This saved page does not hold that. Open the trace in JupyterLab to see it.";
    this.#listeners.forEach((listener) => listener({ request_id, answer, error }));
  }

  #unpack(text, revive = (value) => value) {
    const unpacked = this.#unpacked.get(text) ?? inflate(text).then(revive);
    this.#unpacked.delete(text);
    this.#unpacked.set(text, unpacked);
    if (this.#unpacked.size > KEPT) this.#unpacked.delete(this.#unpacked.keys().next().value);
    return unpacked;
  }

  async #stage(index) {
    const stage = await this.#unpack(this.#saved.stages[index]);
    if (stage.like === undefined) return stage;
    const same = await this.#stage(stage.like); // This pass changed nothing.
    const { ir } = same.documents;
    const inspections = { ...same.inspections, ...stage.inspections };
    return { ...same, documents: { ir, unified: ir, split: ir }, inspections };
  }

  async #document({ stage, layout }) {
    const { documents, edits } = await this.#stage(stage);
    const saved = documents[layout];
    const numbers = [saved.old_listing ?? saved.listing, saved.listing];
    const table = await (this.#table ??= inflate(this.#saved.lines).then((lines) => new SavedLines(lines)));
    const listing = (number) => this.#unpack(this.#saved.listings[number], (rows) => new SavedListing(table, rows));
    const listings = await Promise.all(numbers.map(listing));
    return new SavedDocument(saved, listings, edits, this.#saved.marks, layout === "split");
  }

  async #sections(numbers) {
    const sections = await this.#unpack(this.#saved.sections);
    return numbers.map((number) => sections[number]);
  }

  async document(details) {
    const document = await this.#document(details);
    const { total, folds, page_size } = document.saved;
    const changes = stepped(document.saved.changes);
    return { total, folds, changes, page_size, pages: {}, selected_row: document.locate(details.selection) };
  }

  async rows(details) {
    return (await this.#document(details)).page(details.page);
  }

  async locate(details) {
    return (await this.#document(details)).locate(details.op);
  }

  async search(details) {
    const nodes = await this.#unpack(this.#saved.nodes, ({ ops, numbers, names }) => {
      const totals = stepped(numbers);
      return new Map(stepped(ops).map((op, n) => [op, names[totals[n]]]));
    });
    return (await this.#document(details)).search(details.query, nodes);
  }

  async excerpt(details) {
    return (await this.#document(details)).excerpt(details);
  }

  async follow({ op, start, goal }) {
    const present = new Set((await this.#document({ stage: goal, layout: "ir" })).listings[1].ops);
    const relatives = (await this.#unpack(this.#saved.relatives))[op] ?? [[], []];
    return [op, ...relatives[Number(goal > start)], ...relatives[0]].find((id) => present.has(id)) ?? null;
  }

  async whereabouts({ op, start, goal }) {
    if ((await this.follow({ op, start, goal })) !== null) return [];
    const name = (await this.#stage(start)).inspections[op]?.title ?? "the selected op";
    for (const [holder, text, program] of (await this.#stage(goal)).programs) {
      const found = await this.follow({ op, start, goal: program });
      const wayIn = { text: "Go into the device program", op: found, stage: program };
      if (found !== null) return [`Here ${name} is inside`, { text, op: holder }, wayIn];
    }
    const wayBack = { text: `Back to ${this.get("outline").stages[start].name}`, op, stage: start };
    return start === goal ? [] : [`This page cannot follow ${name} to this stage.`, wayBack];
  }

  async inspect({ stage, op }) {
    const { inspections } = await this.#stage(stage);
    const { sections, ...heading } = inspections[op] ?? inspections.null;
    if (op !== null && !inspections[op]) heading.subtitle = "This saved page has no details of that op";
    return { ...heading, sections: await this.#sections(sections) };
  }

  async graph({ stage, selection, function: chosen }) {
    const { graphs } = await this.#stage(stage);
    if (!graphs.length) return undefined;
    const { functions } = graphs[0];
    const holder = graphs.find((graph) => graph.svg.includes(`id="op${selection}"`));
    const wanted = [selection, chosen].find((id) => functions.some(([one]) => one === id)) ?? graphs[0].function;
    const graph = holder ?? graphs.find((candidate) => candidate.function === wanted);
    const missing = `This saved page holds the graphs of ${graphs.length} of the ${functions.length} functions, and not this one.`;
    if (!graph) return { functions, function: wanted, remark: missing };
    const isLost = selection !== null && !holder && selection !== wanted;
    const remark = [isLost && "The selected op is not in the part that was saved", graph.remark].filter(Boolean).join("; ");
    return { ...graph, remark, selected_node: holder ? selection : null, is_fixed: true };
  }

  async devices({ stage }) {
    return this.#sections((await this.#stage(stage)).devices);
  }
}

function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
