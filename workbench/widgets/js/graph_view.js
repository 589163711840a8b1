// The op graph. The kernel lays it out; this pans, zooms and selects.

import { button, fill, h, more, notice, select } from "./dom.js";
import { Heat } from "./heat.js";

const READABLE_SCALE = 0.75;

export class GraphView {
  layout = "ir"; // Whose rows a search goes through.
  #stepper;
  #toggled = new Set();
  #expansion = 0;
  #function = null;
  #graph = null;
  #svg = null;
  #camera = { x: 0, y: 0, scale: 1 };
  #drag = null;
  #heat;

  constructor(stepper) {
    this.#stepper = stepper;
    this.#heat = new Heat(stepper);
    this.canvas = h(".canvas");
    this.caption = h(".caption");
    this.element = h(
      ".graph",
      {
        tabindex: 0,
        "aria-label": "Op graph. Plus and minus zoom, shift and the arrows pan, Enter opens or closes a box.",
        onpointerdown: (event) => (this.#drag = { x: event.clientX, y: event.clientY, travelled: 0 }),
        onpointermove: (event) => this.#pan(event),
        onclick: (event) => this.#click(event),
        ondblclick: (event) => this.#toggle(this.#opAt(event)),
        onwheel: (event) => this.#wheel(event),
        onkeydown: (event) => this.#key(event),
      },
      this.canvas,
      this.caption,
    );
  }

  controls() {
    const choose = (id) => ((this.#function = Number(id)), this.#stepper.select(null), this.#stepper.refresh());
    return [
      this.#graph.functions.length > 1 && select("Function", this.#graph.functions, this.#graph.function, choose),
      this.#svg && this.#heat.control(),
      this.#svg && button("−", "Zoom out", () => this.#zoom(1 / 1.3)),
      this.#svg && button("+", "Zoom in", () => this.#zoom(1.3)),
      this.#svg && button("Fit", "Show the whole graph", () => this.#fit()),
      this.#svg && button("SVG", "Save the graph as SVG", () => this.#save()),
    ];
  }

  async load({ stage, selection }) {
    const details = { stage, function: this.#function, selection, toggled: [...this.#toggled], expansion: this.#expansion };
    const [graph, cost] = await Promise.all([this.#stepper.channel.recall("graph", details), this.#heat.load(stage)]);
    return { ...graph, cost };
  }

  show(graph) {
    this.#graph = graph;
    this.#svg = null;
    this.element.replaceChildren(...(graph.svg ? [this.canvas, this.caption] : [notice(graph.remark)]));
    if (!graph.svg) return;
    this.#svg = new DOMParser().parseFromString(graph.svg, "image/svg+xml").documentElement;
    const { width, height } = this.#svg.viewBox.baseVal;
    this.#svg.setAttribute("width", width);
    this.#svg.setAttribute("height", height);
    fill(this.canvas, this.#svg);
    this.#drawCaption(graph, this.#heat.paint(this.#svg, graph.cost));
    this.#fit(READABLE_SCALE);
    this.#mark(graph.selected_node);
    this.#reveal(graph.selected_node ?? graph.centre, true);
  }

  #drawCaption({ remark, centre, is_whole: isWhole, is_fixed: isFixed }, heatLegend) {
    const expand = (steps) => ((this.#expansion += steps), this.#stepper.refresh());
    const advice = centre ? "double-click an op to go there" : "double-click a box to close or open it";
    fill(
      this.caption,
      heatLegend,
      remark && h("span", {}, remark),
      !isFixed && !isWhole && more("Draw more", () => expand(1)),
      this.#expansion > 0 && more("Draw less", () => expand(-1)),
      [h("span.swatch.device", {}, "device"), h("span.swatch.host", {}, "host"), h("span", {}, "┄ control edge")],
      !isFixed && h("span", {}, advice),
    );
  }

  find(matches, direction) {
    const ops = [...new Set(matches.filter(([row]) => row > 0).map(([, op]) => op))]; // The first row is the module's.
    const now = ops.indexOf(this.#stepper.selection);
    const position = now < 0 && direction < 0 ? ops.length - 1 : (now + direction + ops.length) % ops.length;
    if (ops.length) {
      this.#stepper.select(ops[position]);
      if (!this.#graph.is_whole) this.#stepper.refresh(); // What is near the match is drawn.
    }
    return [position, ops.length];
  }

  select(op) {
    if (!this.#svg) return op !== null && this.#stepper.refresh();
    if (op !== null && !this.#node(op)) return this.#stepper.refresh();
    this.#mark(op);
    this.#reveal(op, false);
  }

  #node(op) {
    return this.#svg.querySelector(`[id="op${op}"]`);
  }

  #mark(op) {
    for (const marked of this.#svg.querySelectorAll(".wb-selected")) marked.classList.remove("wb-selected");
    for (const part of this.#svg.querySelectorAll(`[id="op${op}"], .wb-at${op}`)) part.classList.add("wb-selected");
  }

  #reveal(op, shouldCentre) {
    const node = this.#node(op);
    if (!node) return;
    const [box, frame] = [node.getBoundingClientRect(), this.element.getBoundingClientRect()];
    const isVisible =
      box.right > frame.left && box.left < frame.right && box.bottom > frame.top && box.top < frame.bottom;
    if (isVisible && !(shouldCentre && this.#camera.scale === READABLE_SCALE)) return;
    const above = Math.max(60, (frame.height - box.height) / 2);
    this.#move(frame.left + frame.width / 2 - box.left - box.width / 2, frame.top + above - box.top);
  }

  #fit(smallest = 0) {
    const { width, height } = this.#svg.viewBox.baseVal;
    const { clientWidth, clientHeight } = this.element;
    const scale = Math.max(smallest, Math.min(1.15, (clientWidth - 20) / width, (clientHeight - 44) / height));
    const y = Math.max(8, (clientHeight - 28 - height * scale) / 2);
    this.#camera = { scale, x: (clientWidth - width * scale) / 2, y };
    this.#move(0, 0);
  }

  #move(right, down) {
    const { x, y, scale } = Object.assign(this.#camera, { x: this.#camera.x + right, y: this.#camera.y + down });
    this.canvas.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  #zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    this.#camera.scale *= factor;
    this.#move((this.#camera.x - x) * (factor - 1), (this.#camera.y - y) * (factor - 1));
  }

  #wheel(event) {
    if (!event.ctrlKey && !this.element.matches(":focus-within")) return; // Let the notebook scroll past.
    event.preventDefault();
    const { left, top } = this.element.getBoundingClientRect();
    this.#zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
  }

  #pan({ buttons, clientX, clientY }) {
    if (!buttons || !this.#drag) return;
    const [right, down] = [clientX - this.#drag.x, clientY - this.#drag.y];
    this.#drag = { x: clientX, y: clientY, travelled: this.#drag.travelled + Math.hypot(right, down) };
    this.#move(right, down);
  }

  #opAt({ target }) {
    return Number(target.closest('g[id^="op"]')?.id.match(/\d+/)[0]) || null;
  }

  #click(event) {
    if (!(this.#drag?.travelled > 4) && !this.caption.contains(event.target)) this.#stepper.select(this.#opAt(event));
  }

  #toggle(op) {
    if (op === null) return;
    const isBox = this.#node(op)?.matches(".cluster, .wb-closed");
    if (isBox && !this.#toggled.delete(op)) this.#toggled.add(op);
    this.#stepper.refresh();
  }

  #key(event) {
    const pan = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const zoom = { "+": 1.3, "=": 1.3, "-": 1 / 1.3 }[event.key];
    if (pan && (event.shiftKey || pan[1])) this.#move(...pan);
    else if (zoom) this.#zoom(zoom);
    else if (event.key === "Enter") this.#toggle(this.#stepper.selection);
    else return;
    event.preventDefault();
  }

  // The saved file has no style sheet, so it takes the colours that it shows now.
  #save() {
    const copy = this.#svg.cloneNode(true);
    const parts = this.#svg.querySelectorAll("*");
    copy.querySelectorAll("*").forEach((part, index) => {
      const style = getComputedStyle(parts[index]);
      for (const name of ["fill", "stroke", "stroke-width"]) part.style.setProperty(name, style.getPropertyValue(name));
    });
    copy.style.background = getComputedStyle(this.element).backgroundColor;
    const url = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" }));
    h("a", { href: url, download: "graph.svg" }).click();
    URL.revokeObjectURL(url);
  }
}
