// The stepper: one stage, one selection, and the views of them.

import { Actions } from "./actions.js";
import { Channel, Disconnected, Superseded } from "./channel.js";
import { CodeView } from "./code_view.js";
import { CostView } from "./cost_view.js";
import { DevicesView } from "./devices_view.js";
import { fill, h, notice } from "./dom.js";
import { GraphView } from "./graph_view.js";
import { Header } from "./header.js";
import { Inspector } from "./inspector.js";
import { Rail } from "./rail.js";
import { Search } from "./search.js";
import { drawCell } from "./sections.js";

// By the value of the `view` trait: the tab's label, and a class with `element`, `load`, `show`, `select` and `controls`.
const VIEWS = {
  diff: ["Diff", CodeView],
  ir: ["IR", CodeView],
  graph: ["Graph", GraphView],
  devices: ["Devices", DevicesView],
  cost: ["Cost", CostView],
};
const PAUSE = 150; // Milliseconds between the kernel's background tasks. Steps that come faster are a held key.
const PATIENCE = 300; // Milliseconds until a view that is loading dims.

export class Stepper {
  onShow = null; // The view, unless it is loading or could not be drawn.
  #model;
  #anchor = null; // Where the user last chose an op. Stepping away and back returns to that very op.
  #shown = 0;
  #direction = 1;
  #isActing = false;
  #revision; // The outline's, when the answers that the channel has kept were given.
  #dimming;
  #paintedAt = -Infinity;

  constructor(model) {
    this.#model = model;
    this.channel = new Channel(model);
    this.outline = model.get("outline");
    this.#revision = this.outline.revision;
    this.#readTraits();
    this.rail = new Rail(this);
    this.inspector = new Inspector(this);
    this.actions = new Actions(this);
    const kinds = new Map(Object.values(VIEWS).map(([, View]) => [View, null]));
    for (const View of kinds.keys()) kinds.set(View, new View(this));
    this.views = Object.fromEntries(Object.entries(VIEWS).map(([name, [, View]]) => [name, kinds.get(View)]));
    this.code = this.views.ir;
    this.search = new Search(this);
    this.header = new Header(this);
    this.tabs = h(".tabs", { role: "tablist" });
    this.controls = h(".controls");
    this.pane = h(".pane", { role: "tabpanel" });
    this.whereabouts = h(".whereabouts", { role: "note" });
    const bar = h(".bar-row", {}, this.tabs, this.search.element, this.controls);
    const main = h(".main", {}, bar, this.whereabouts, this.pane);
    const frame = h(
      ".frame",
      {},
      this.rail.element,
      this.header.element,
      this.actions.report,
      main,
      this.inspector.element,
    );
    // The attribute keeps JupyterLab from taking our keys for its own shortcuts.
    const properties = { tabindex: -1, "data-lm-suppress-shortcuts": "true", onkeydown: (event) => this.#key(event) };
    this.element = h(".stepper", properties, frame);
    for (const trait of ["stage", "selection", "view"]) model.on(`change:${trait}`, () => this.#traitsChanged());
    model.on("change:outline", () => this.#adopt(model.get("outline")));
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  // What the rail says of the stage on show.
  get entry() {
    return this.outline.stages.find(({ index }) => index === this.stage);
  }

  get anchor() {
    return this.#anchor;
  }

  // A notebook may draw its outputs before it attaches them, when nothing has a size yet.
  #resized() {
    this.header.fitTo(this.element.clientWidth);
    this.rail.showCurrent();
  }

  disconnect() {
    this.channel.close();
    this.element.classList.add("wb-disconnected");
    this.actions.allow(false);
    this.actions.showOutcome({ tone: "warning", headline: new Disconnected().message });
  }

  start() {
    this.actions.draw(this.outline);
    if (this.outline.failure) this.actions.showOutcome(this.outline.failure);
    this.refresh();
  }

  #readTraits() {
    [this.stage, this.selection, this.view] = ["stage", "selection", "view"].map((name) => this.#model.get(name));
    this.#anchorAt(this.stage, this.selection);
  }

  #anchorAt(stage, op) {
    this.#anchor = op === null ? null : { stage, op };
  }

  #traitsChanged() {
    queueMicrotask(() => {
      if (["stage", "selection", "view"].every((name) => this.#model.get(name) === this[name])) return;
      this.#readTraits();
      this.refresh();
    });
  }

  #writeTraits() {
    for (const name of ["stage", "selection", "view"]) this.#model.set(name, this[name]);
    this.#model.save_changes();
  }

  #adopt(outline) {
    const hasMoreHistory = this.outline.is_unfinished && !outline.is_unfinished;
    if (hasMoreHistory || outline.stages.length !== this.outline.stages.length) this.channel.forget("inspect");
    this.outline = outline;
    this.rail.draw();
    if (outline.revision !== this.#revision && !this.#isActing) this.#catchUp(); // Another view of this widget acted.
    else if (hasMoreHistory && this.selection !== null && this.onShow) this.guard(() => this.inspector.refresh());
  }

  // After an action no kept answer holds, and the stage on show, or that in which the op was chosen, may be gone.
  #catchUp({ stage, op } = {}) {
    this.#revision = this.outline.revision;
    this.channel.forget();
    const { stages } = this.outline;
    const nearest = stages.findLast((entry) => entry.index <= this.stage && !entry.is_inner).index;
    const destination = stage ?? (this.entry ? this.stage : nearest);
    const anchor = this.#anchor;
    const isAnchorKept = anchor && anchor.stage <= this.stage && this.entry && !this.entry.is_inner && this.selection === null;
    if (!isAnchorKept) this.#anchorAt(this.entry ? this.stage : destination, this.selection);
    return this.go(destination, op);
  }

  step(direction) {
    const index = this.rail.neighbour(direction);
    this.#direction = direction;
    if (index !== undefined) this.go(index);
  }

  go(stage, op = undefined) {
    if (op !== undefined) this.#anchorAt(stage, op);
    this.stage = stage;
    return this.refresh();
  }

  open(view) {
    this.view = view;
    this.refresh();
  }

  select(op, { value = null } = {}) {
    this.selection = op;
    this.#anchorAt(this.stage, op);
    if (!this.onShow) return this.refresh();
    this.#writeTraits();
    this.guard(() => Promise.all([this.onShow.select(op), this.inspector.refresh(value), this.#sayWhere()]));
  }

  // Selects what an op of another stage is in the stage on show.
  selectIn(stage, op) {
    this.#anchorAt(stage, op);
    return this.refresh();
  }

  // If this stage lacks the op that the user chose, a note says where it is.
  async #sayWhere() {
    const [anchor, goal] = [this.#anchor, this.stage];
    const details = anchor && { op: anchor.op, start: anchor.stage, goal };
    let parts = [];
    try {
      if (details) parts = await this.channel.recall("whereabouts", details);
    } finally {
      const note = parts.map((part) => h("span", {}, drawCell(part, this)));
      if (anchor === this.#anchor && goal === this.stage) fill(this.whereabouts, note);
    }
  }

  async refresh() {
    const shown = ++this.#shown;
    const isCurrent = () => shown === this.#shown;
    const isHurried = this.outline.is_live && performance.now() - this.#paintedAt < PAUSE;
    const view = this.views[this.view];
    const loading = this.#load(this.stage, isCurrent); // The question leaves first, and the kernel works while we draw.
    this.onShow = null;
    this.rail.showCurrent();
    this.#drawHeading();
    this.#showBusy(true);
    try {
      const { selection, loaded } = await loading;
      if (!isCurrent()) return;
      this.#settle(selection, isCurrent, isHurried);
      if (view.element.parentElement !== this.pane) fill(this.pane, view.element);
      view.show(loaded);
      this.onShow = view;
      if (this.controls.dataset.view !== this.view || view !== this.code) fill(this.controls, view.controls(this.view));
      this.controls.dataset.view = this.view;
    } catch (error) {
      if (!isCurrent()) return;
      this.#settle(this.selection, isCurrent, isHurried);
      fill(this.pane, notice(error.message));
      fill(this.controls);
      delete this.controls.dataset.view;
    }
    this.search.reset(this.stage, this.onShow);
    this.#showBusy(false);
    this.element.dataset.painted = `${this.stage} ${this.view}`;
    this.#paintedAt = performance.now();
  }

  // A delayed CSS transition would have the browser draw frames, on the cores that the kernel needs.
  #showBusy(isBusy) {
    this.pane.setAttribute("aria-busy", isBusy);
    clearTimeout(this.#dimming);
    if (isBusy) this.#dimming = setTimeout(() => this.pane.classList.add("wb-stale"), PATIENCE);
    else this.pane.classList.remove("wb-stale");
  }

  // This comes before drawing the view, so that the kernel has work meanwhile.
  #settle(selection, isCurrent, isHurried) {
    this.selection = selection;
    this.#writeTraits();
    const inspect = () => isCurrent() && this.guard(() => Promise.all([this.inspector.refresh(), this.#sayWhere()]));
    if (isHurried)
      setTimeout(inspect, 2 * PAUSE); // While an arrow key is held, the inspector can wait.
    else inspect();
    if (this.outline.is_live) this.#prepare(isCurrent).catch(() => {}); // A step would report it.
  }

  async #load(stage, isCurrent) {
    const [anchor, view] = [this.#anchor, this.view];
    let selection = anchor?.op ?? null;
    if (anchor && anchor.stage !== stage) {
      const following = this.channel.recall("follow", { op: anchor.op, start: anchor.stage, goal: stage });
      // An op mostly stays itself, so asking for its rows now saves a round trip.
      if (this.views[view] === this.code) this.code.load({ stage, view, selection: this.selection }).catch(() => {});
      selection = await following;
    }
    if (!isCurrent()) throw new Superseded();
    return { selection, loaded: await this.views[view].load({ stage, view, selection }) };
  }

  // While the user reads, the kernel readies the neighbours and then the rail, one small task at a time.
  async #prepare(isCurrent) {
    const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE));
    for (const direction of [this.#direction, -this.#direction]) {
      const stage = this.rail.neighbour(direction);
      if (!isCurrent()) return;
      if (stage !== undefined && this.views[this.view] === this.code) await this.#load(stage, isCurrent);
      await pause();
    }
    for (let isUnfinished = this.outline.is_unfinished; isUnfinished && isCurrent(); await pause()) {
      isUnfinished = await this.channel.ask("advance");
    }
  }

  // Work that the user asked for: it reports progress, and may change the stages and what is shown.
  async act(question, details = {}) {
    if (this.#isActing || this.channel.isClosed) return;
    this.#isActing = true;
    this.actions.allow(false);
    this.actions.showProgress({ text: "Waiting for the kernel…" });
    let result = {};
    await this.guard(async () => {
      result = await this.channel.ask(question, details, (progress) => this.actions.showProgress(progress));
      this.#adopt(result.outline);
      if (result.outcome) this.actions.showOutcome(result.outcome);
      else this.actions.hide();
    });
    this.#isActing = false;
    if (this.channel.isClosed) return;
    this.actions.allow(true);
    await this.#catchUp(result);
  }

  async guard(work) {
    try {
      await work();
    } catch (error) {
      if (error instanceof Superseded || error instanceof Disconnected) return;
      this.actions.showOutcome({ tone: "bad", headline: error.message });
    }
  }

  #drawHeading() {
    this.header.draw();
    const tab = ([view, [label]], index) => {
      const properties = { role: "tab", "aria-selected": String(view === this.view), title: `Key ${index + 1}` };
      return h("button.tab", { type: "button", ...properties, onclick: () => this.open(view) }, label);
    };
    fill(this.tabs, Object.entries(VIEWS).map(tab));
  }

  #key(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select")) return event.key === "Escape" && this.#leaveBox(event);
    const isCode = this.onShow === this.code;
    const commands = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      Escape: () => this.select(null),
      r: () => this.header.railToggle.click(),
      i: () => this.header.inspectorToggle.click(),
      f: () => this.header.fullScreenButton.click(),
      ...Object.fromEntries(Object.keys(VIEWS).map((view, index) => [index + 1, () => this.open(view)])),
      ...(isCode && { n: () => this.code.jump(1), p: () => this.code.jump(-1) }),
      "/": () => (this.search.input.focus(), this.search.input.select()),
    };
    if (!commands[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    commands[event.key]();
  }

  #leaveBox(event) {
    event.preventDefault();
    event.stopPropagation();
    (this.onShow?.element ?? this.element).focus({ preventScroll: true });
  }
}
