// The stepper: one stage, one selection, and the views of them.

import { Actions } from "./actions.js";
import { Channel } from "./channel.js";
import { CodeView } from "./code_view.js";
import { DevicesView } from "./devices_view.js";
import { button, fill, h, notice } from "./dom.js";
import { GraphView } from "./graph_view.js";
import { Inspector } from "./inspector.js";
import { Rail } from "./rail.js";

const VIEWS = { diff: "Diff", ir: "IR", graph: "Graph", devices: "Devices" };
const PAUSE_BEFORE_PREPARING = 60;

class Stepper {
  #model;
  #anchor = null; // Where the user last chose an op. Stepping away and back returns to that very op.
  #shown = 0;
  #timer;

  constructor(model) {
    this.#model = model;
    this.channel = new Channel(model);
    this.outline = model.get("outline");
    this.#readTraits();
    this.rail = new Rail(this);
    this.inspector = new Inspector(this);
    this.actions = new Actions(this);
    this.code = new CodeView(this);
    this.views = { diff: this.code, ir: this.code, graph: new GraphView(this), devices: new DevicesView(this) };
    this.heading = h(".heading");
    this.tabs = h(".tabs", { role: "tablist" });
    this.controls = h(".controls");
    this.pane = h(".pane", { role: "tabpanel" });
    const main = h(".main", {}, h(".bar-row", {}, this.tabs, this.controls), this.pane);
    const frame = h(
      ".frame",
      {},
      this.rail.element,
      h("header.top", {}, this.heading, this.actions.element),
      this.actions.report,
      main,
      this.inspector.element,
    );
    // The attribute keeps JupyterLab from taking our keys for its own shortcuts.
    const properties = { tabindex: -1, "data-lm-suppress-shortcuts": "true", onkeydown: (event) => this.#key(event) };
    this.element = h(".stepper", properties, frame);
    for (const trait of ["stage", "selection", "view"]) model.on(`change:${trait}`, () => this.#traitsChanged());
    model.on("change:outline", () => this.#adopt(model.get("outline")));
  }

  start() {
    this.actions.draw(this.outline);
    if (this.outline.failure) this.actions.showOutcome(this.outline.failure);
    this.refresh();
  }

  #readTraits() {
    [this.stage, this.selection, this.view] = ["stage", "selection", "view"].map((name) => this.#model.get(name));
    this.#anchor = this.selection === null ? null : { stage: this.stage, op: this.selection };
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
    this.outline = outline;
    this.rail.draw();
  }

  get entry() {
    return this.outline.stages.find((entry) => entry.index === this.stage);
  }

  step(direction) {
    const index = this.rail.neighbour(direction);
    if (index !== undefined) this.go(index);
  }

  go(stage, op = undefined) {
    if (op !== undefined) this.#anchor = op === null ? null : { stage, op };
    this.stage = stage;
    return this.refresh();
  }

  open(view) {
    this.view = view;
    this.refresh();
  }

  select(op, { value = null } = {}) {
    this.selection = op;
    this.#anchor = op === null ? null : { stage: this.stage, op };
    this.#writeTraits();
    this.guard(() => Promise.all([this.views[this.view].select(op), this.inspector.refresh(value)]));
  }

  async refresh() {
    const shown = ++this.#shown;
    clearTimeout(this.#timer);
    this.rail.draw();
    this.rail.reveal();
    this.#drawHeading();
    this.pane.setAttribute("aria-busy", "true");
    const view = this.views[this.view];
    try {
      const selection = await this.#selectionAt(this.stage);
      if (shown !== this.#shown) return;
      this.selection = selection;
      const loaded = await view.load(this);
      if (shown !== this.#shown) return;
      if (view.element.parentElement !== this.pane) fill(this.pane, view.element);
      view.show(loaded);
      if (this.controls.dataset.view !== this.view || view !== this.code) fill(this.controls, view.controls(this.view));
      this.controls.dataset.view = this.view;
    } catch (error) {
      if (shown !== this.#shown) return;
      fill(this.pane, notice(error.message));
    }
    this.pane.setAttribute("aria-busy", "false");
    this.element.dataset.painted = `${this.stage} ${this.view}`;
    this.#writeTraits();
    await this.guard(() => this.inspector.refresh());
    this.#prepare(shown);
  }

  #selectionAt(stage) {
    if (!this.#anchor || this.#anchor.stage === stage) return this.#anchor?.op ?? null;
    return this.channel.recall("follow", { op: this.#anchor.op, start: this.#anchor.stage, goal: stage });
  }

  // While the user reads, have the kernel ready the neighbours and the rail, one small task at a time.
  #prepare(shown, tasks = [() => this.#prefetch(1), () => this.#prefetch(-1)]) {
    if (shown !== this.#shown || !this.outline.is_live || !(tasks.length || this.outline.is_unfinished)) return;
    this.#timer = setTimeout(async () => {
      const [task = async () => this.#adopt(await this.channel.ask("advance")), ...rest] = tasks;
      await task().catch(() => (this.outline.is_unfinished = false));
      this.#prepare(shown, rest);
    }, PAUSE_BEFORE_PREPARING);
  }

  async #prefetch(direction) {
    const stage = this.rail.neighbour(direction);
    if (stage === undefined || this.views[this.view] !== this.code) return;
    await this.code.load({ stage, view: this.view, selection: await this.#selectionAt(stage) });
  }

  // Work that the user asked for: it reports progress, and may change the stages and what is shown.
  act(question, details = {}) {
    this.actions.showProgress({ text: "Working…" });
    return this.guard(async () => {
      const result = await this.channel.ask(question, details, (progress) => this.actions.showProgress(progress));
      this.channel.forget();
      this.#adopt(result.outline);
      if (result.outcome) this.actions.showOutcome(result.outcome);
      else this.actions.hide();
      await this.go(result.stage ?? this.stage, result.op);
    });
  }

  async guard(work) {
    try {
      await work();
    } catch (error) {
      this.actions.showOutcome({ tone: "bad", headline: error.message });
    }
  }

  #drawHeading() {
    const hadFocus = this.element.contains(document.activeElement);
    const { name, summary, is_pass: isPass, can_switch: canSwitch, is_off: isOff, is_idle: isIdle } = this.entry;
    const onStage = (question) => () => this.act(question, { stage: this.stage });
    const canEdit = isPass && this.outline.is_live;
    fill(
      this.heading,
      h(
        ".title",
        {},
        button("‹", "Previous stage (←)", () => this.step(-1)),
        button("›", "Next stage (→)", () => this.step(1)),
        h("strong", {}, name),
        canEdit && !isIdle && button("Step in", "Go through this pass one rewrite at a time", onStage("enter"), "bare"),
        canEdit && canSwitch && button(isOff ? "Switch on" : "Switch off", "Compile again from here", onStage("switch"), "bare"),
      ),
      h(".summary", { title: summary }, isIdle && !isOff && h("em", {}, "Changed nothing here. "), summary),
    );
    const tab = ([view, label], index) => {
      const properties = { role: "tab", "aria-selected": String(view === this.view), title: `Key ${index + 1}` };
      return h("button.tab", { type: "button", ...properties, onclick: () => this.open(view) }, label);
    };
    fill(this.tabs, Object.entries(VIEWS).map(tab));
    if (hadFocus && !this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
  }

  #key(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select")) return;
    const isCode = this.views[this.view] === this.code;
    const commands = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      Escape: () => this.select(null),
      ...Object.fromEntries(Object.keys(VIEWS).map((view, index) => [index + 1, () => this.open(view)])),
      ...(isCode && { n: () => this.code.jump(1), p: () => this.code.jump(-1), "/": () => this.code.search.focus() }),
    };
    if (!commands[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    commands[event.key]();
  }
}

export function render({ model, el }) {
  const stepper = new Stepper(model);
  el.append(stepper.element);
  // A click on something that is about to be redrawn must leave the focus in the stepper.
  stepper.element.addEventListener("click", () => {
    if (!stepper.element.contains(document.activeElement)) stepper.element.focus({ preventScroll: true });
  });
  stepper.start();
}
