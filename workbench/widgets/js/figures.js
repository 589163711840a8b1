// Drawing the heat maps, histograms, tilings and timelines that the kernel describes.

import { duration, h, inBatches } from "./dom.js";

const SPANS_AT_FIRST = 150;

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

function figures({ figures: maps }) {
  return h(
    ".figures",
    {},
    maps.map(([caption, map]) => h("figure", {}, heatMap(map), h("figcaption", {}, caption))),
  );
}

// The first series rises from the axis and the second hangs from it, so that equal ones mirror each other.
function histogram({ series, range }) {
  const tallest = Math.max(...series.flatMap(([, counts]) => counts));
  const bar = (count) => h("span", { title: count, style: { height: count && `max(1px, ${(100 * count) / tallest}%)` } });
  return h(
    ".histogram",
    { role: "img", "aria-label": "Histogram" },
    series.map(([label, counts]) => h(".bins", { title: label }, counts.map(bar))),
    h(
      ".axis",
      {},
      range.map((end) => h("span", {}, Number(end.toPrecision(4)))),
    ),
    series.map(([label], n) => h(".hint", {}, n ? "▼ " : "▲ ", label)),
  );
}

function tiling({ caption, tiles, width }) {
  const style = { gridTemplateColumns: `repeat(${width}, auto)` };
  const tile = ([place, cores]) => h("span", {}, h("small", {}, `tile ${place}`), cores);
  return h("div", {}, h("div", {}, caption), h(".tiling", { style }, tiles.map(tile)));
}

// A lane's spans come longest first.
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
  const lane = ({ name, side, spans }) => {
    const track = h(`.lane.${side}`);
    const more = inBatches(spans, SPANS_AT_FIRST, (batch) => track.append(...batch.map(bar)), "shorter");
    return [h("span", {}, name), h("div", {}, track, more)];
  };
  return h(
    ".timeline",
    {},
    lanes.map(lane),
    h("span"),
    h(
      ".axis",
      {},
      [0, 0.5, 1].map((part) => h("span", {}, part ? duration(part * seconds) : "0")),
    ),
  );
}

export const FIGURES = { heat_map: heatMap, figures, histogram, tiling, timeline };
