// Run, Check and Compile, and the strip that reports on them.

import { button, fill, h, keepingFocus, select } from "./dom.js";
import { drawSections } from "./sections.js";

export class Actions {
  #stepper;
  #device = "";
  #target;

  constructor(stepper) {
    this.#stepper = stepper;
    this.element = h(".actions");
    this.report = h(".report", { role: "status", hidden: true });
  }

  draw({ devices, targets, is_live: isLive }) {
    if (!isLive) return fill(this.element, h("span.hint", {}, "Saved trace"));
    this.#target ??= targets[0];
    const act = (question, details) => () => this.#stepper.act(question, details());
    const onDevice = () => ({ device: this.#device || null });
    const choices = [["", "best device"], ...devices.map((name) => [name, name.toUpperCase()])];
    fill(
      this.element,
      select("Device", choices, this.#device, (name) => (this.#device = name)),
      button(
        "▶ Run",
        "Run this stage",
        act("run", () => ({ stage: this.#stepper.stage, ...onDevice() })),
        "primary",
      ),
      button("Check", "Run every stage, and find the first that differs", act("check", onDevice)),
      select(
        "TPU target",
        targets.map((name) => [name, name]),
        this.#target,
        (name) => (this.#target = name),
      ),
      button(
        "Compile",
        "Compile for this TPU, without one",
        act("compile", () => ({ target: this.#target })),
      ),
    );
  }

  showProgress({ text, done, total }) {
    this.#open("busy", h(".headline", {}, h("progress", total ? { value: done, max: total } : {}), text));
  }

  showOutcome({ tone, headline, sections = [] }) {
    const sign = { good: "✓", bad: "✗" }[tone];
    const close = button("×", "Dismiss", () => this.hide(), "bare");
    const title = h(".headline", {}, sign && h("span.status", {}, sign), h("span.message", {}, headline), close);
    this.#open(tone, title, drawSections(sections, this.#stepper));
  }

  hide() {
    keepingFocus(this.report, () => (this.report.hidden = true));
  }

  #open(tone, ...content) {
    this.report.hidden = false;
    this.report.dataset.tone = tone;
    fill(this.report, content);
  }
}
