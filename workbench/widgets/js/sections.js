// Drawing the sections, tables and links that the kernel describes. What is long is counted, and opens on a click.

import { fill, h, inBatches, more } from "./dom.js";
import { FIGURES } from "./figures.js";
import { highlight } from "./highlight.js";

export function drawSections(sections, stepper) {
  return sections.map(({ title, is_closed: isClosed, parts }) =>
    h(
      "details.section",
      { open: !isClosed, "data-title": title },
      h("summary", {}, title),
      parts.map((part) => drawCell(part, stepper)),
    ),
  );
}

export function drawCell(content, stepper) {
  if (typeof content === "string") return content;
  if (content.kind) return PARTS[content.kind](content, stepper);
  const follow = () => stepper.go(content.stage ?? stepper.stage, content.op ?? null);
  return h("button.link", { type: "button", onclick: follow }, content.text);
}

function action({ text, question, details }, stepper) {
  return stepper.actions.trigger(h("button.link", { type: "button" }, text), question, () => details);
}

function table({ header, rows, at_first: atFirst }, stepper) {
  const width = rows.reduce((most, row) => Math.max(most, row.length), 0);
  const cells = (row) => row.map((cell) => h("td", { colspan: row.length === 1 && width }, drawCell(cell, stepper)));
  const titles = header?.map((title) => h("th", {}, title));
  const element = h(`table.table.${header ? "headed" : ""}`, {}, header && h("tr", {}, titles));
  const rest = inBatches(rows, atFirst, (batch) => element.append(...batch.map((row) => h("tr", {}, cells(row)))));
  return h("div", {}, element, rest);
}

function snippet({ kind, text, whole, length }) {
  const lines = (content) => content.split("\n").map((line) => h("div", {}, kind === "code" ? highlight({ text: line }) : line));
  const element = h(".snippet", {}, lines(text));
  if (!whole) return element;
  const beyond = `${(length - whole.length).toLocaleString("en")} more characters are only in print(stage).`;
  const open = () => {
    element.classList.add("wb-opened");
    fill(element, lines(whole), length > whole.length && h(".hint", {}, beyond));
  };
  element.append(more(`… show all ${length.toLocaleString("en")} characters`, open));
  return element;
}

const PARTS = { ...FIGURES, action, table, code: snippet, plain: snippet, text: ({ text }) => h("p.prose", {}, text) };
