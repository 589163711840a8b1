// Stands in for the kernel in a saved page, which holds every answer that stepping needs.

export class SavedModel {
  #listeners = [];
  #saved;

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

  send({ ticket, question, details }) {
    const answer = this[question]?.(details);
    const error = answer === undefined && "This saved page does not hold that. Open the trace in JupyterLab to see it.";
    queueMicrotask(() => this.#listeners.forEach((listener) => listener({ ticket, answer, error })));
  }

  #stage(index) {
    const { like, inspections } = this.#saved.stages[index];
    if (like === undefined) return this.#saved.stages[index];
    const same = this.#stage(like); // This pass changed nothing.
    const { ir } = same.documents;
    return { ...same, documents: { ir, unified: ir, split: ir }, inspections: { ...same.inspections, ...inspections } };
  }

  #rows({ stage, layout }) {
    const { rows } = this.#stage(stage).documents[layout];
    return rows.map((row) => row.map((line) => line && { ...this.#saved.lines[line[1]], number: line[0] }));
  }

  document({ stage, layout, selection }) {
    const { rows, ...facts } = this.#stage(stage).documents[layout];
    const pages = { 0: this.#rows({ stage, layout }) };
    return { ...facts, pages, page_size: rows.length + 1, selected_row: this.locate({ stage, layout, op: selection }) };
  }

  locate(details) {
    const row = this.#rows(details).findIndex((lines) => lines.some((line) => details.op && line?.op === details.op));
    return row < 0 ? null : row;
  }

  search(details) {
    const matches = (line) => line?.text.toLowerCase().includes(details.query.toLowerCase());
    return this.#rows(details).flatMap((lines, row) => (lines.some(matches) ? [row] : []));
  }

  follow({ op, start, goal }) {
    const present = new Set(this.#rows({ stage: goal, layout: "ir" }).map(([line]) => line.op));
    const relatives = this.#saved.relatives[op] ?? [[], []];
    return [op, ...relatives[Number(goal > start)], ...relatives[0]].find((id) => present.has(id)) ?? null;
  }

  inspect({ stage, op }) {
    const { inspections } = this.#stage(stage);
    const { sections, ...heading } = inspections[op] ?? inspections.null;
    return { ...heading, sections: sections.map((number) => this.#saved.sections[number]) };
  }

  graph({ stage, selection, function: chosen }) {
    const { graphs } = this.#stage(stage);
    const holder = graphs.find((graph) => graph.svg.includes(`id="op${selection}"`));
    const graph = holder ?? graphs.find((candidate) => candidate.function === chosen) ?? graphs[0];
    return graph && { ...graph, selected_node: selection };
  }

  devices({ stage }) {
    return this.#stage(stage).devices.map((number) => this.#saved.sections[number]);
  }
}
