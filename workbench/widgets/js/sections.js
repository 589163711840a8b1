// Drawing the tables, heat maps, tilings and timelines that the kernel describes.

import { duration, h } from "./dom.js";
import { highlight } from "./highlight.js";

export function drawSections(sections, stepper) {
  return sections.map(({ title, is_closed: isClosed, parts }) =>
    h(
      "details.section",
      { open: !isClosed, "data-title": title },
      h("summary", {}, title),
      parts.map((part) => PARTS[part.kind](part, stepper)),
    ),
  );
}

function cell(content, stepper) {
  if (typeof content === "string") return content;
  if (content.kind) return PARTS[content.kind](content, stepper);
  const follow = () => stepper.go(content.stage ?? stepper.stage, content.op ?? null);
  return h("button.link", { type: "button", onclick: follow }, content.text);
}

function table({ header, rows }, stepper) {
  const width = Math.max(...rows.map((row) => row.length));
  const draw = (row) => row.map((content) => h("td", { colspan: row.length === 1 && width }, cell(content, stepper)));
  return h(
    `table.table.${header ? "headed" : ""}`,
    {},
    header &&
      h(
        "tr",
        {},
        header.map((title) => h("th", {}, title)),
      ),
    rows.map((row) => h("tr", {}, draw(row))),
  );
}

function code({ text }) {
  return h(
    ".snippet",
    {},
    text.split("\n").map((line) => h("div", {}, highlight({ text: line }))),
  );
}

// Blue is below zero and orange above; what is not finite is crossed out, so that colour is not the only sign.
function heatMap({ rows, largest }) {
  const tile = (value) => {
    if (typeof value === "string") return h("span.not-finite", { title: value }, "×");
    const colour = value < 0 ? "var(--wb-device)" : "var(--wb-host)";
    const background = `color-mix(in srgb, ${colour} ${largest ? (100 * Math.abs(value)) / largest : 0}%, transparent)`;
    return h("span", { title: String(value), style: { background } });
  };
  const style = { gridTemplateColumns: `repeat(${rows[0].length}, minmax(0, 16px))` };
  return h(".heat-map", { style, role: "img", "aria-label": "Heat map" }, rows.flat().map(tile));
}

function tiling({ rows }) {
  const style = { gridTemplateColumns: `repeat(${rows[0].length}, auto)` };
  return h(
    ".tiling",
    { style },
    rows.flat().map((cores) => h("span", {}, cores)),
  );
}

function timeline({ lanes, seconds }, stepper) {
  const percent = (time) => `${(100 * time) / seconds}%`;
  const bar = ({ label, start, end, op }) => {
    const style = { left: percent(start), width: percent(end - start) };
    const title = `${label}: ${duration(end - start)}`;
    return h(
      "button.bar",
      { type: "button", style, title, onclick: () => stepper.select(op) },
      h("span", {}, label.replace(/^tf\./, "")),
    );
  };
  return h(
    ".timeline",
    {},
    lanes.map(({ name, side, spans }) => [h("span", {}, name), h(`.lane.${side}`, {}, spans.map(bar))]),
    h("span"),
    h(
      ".axis",
      {},
      [0, 0.5, 1].map((part) => h("span", {}, part ? duration(part * seconds) : "0")),
    ),
  );
}

const PARTS = { table, code, heat_map: heatMap, tiling, timeline, text: ({ text }) => h("p.prose", {}, text) };
