// Run, Check and Compile, and the strip that reports on them.

import { button, fill, h, keepingFocus, select } from "./dom.js";
import { drawSections } from "./sections.js";

export class Actions {
  #stepper;
  #device = "";
  #target;
  #isAllowed = true;

  constructor(stepper) {
    this.#stepper = stepper;
    this.element = h(".actions");
    this.report = h(".report", { role: "status", hidden: true });
  }

  get onDevice() {
    return { device: this.#device || null };
  }

  // Makes `element` ask the kernel for an action. The second click of a double click would undo or repeat the first.
  trigger(element, question, details) {
    element.addEventListener("click", (event) => event.detail > 1 || this.#stepper.act(question, details()));
    return this.guarded(element);
  }

  // Marks a control that does nothing while an action runs, or once the kernel is gone. It can keep the focus.
  guarded(element) {
    element.classList.add("wb-guarded");
    element.ariaDisabled = !this.#isAllowed;
    return element;
  }

  allow(isAllowed) {
    this.#isAllowed = isAllowed;
    for (const element of this.#stepper.element.querySelectorAll(".wb-guarded")) element.ariaDisabled = !isAllowed;
  }

  draw({ devices, targets, is_live: isLive }) {
    if (!isLive) return fill(this.element, h("span.hint", {}, "Saved trace"));
    this.#target ??= targets[0];
    const choices = [["", "best device"], ...devices.map((name) => [name, name.toUpperCase()])];
    fill(
      this.element,
      select("Device", choices, this.#device, (name) => (this.#device = name)),
      this.trigger(button("▶ Run", "Run this stage", null, "primary"), "run", () => ({
        stage: this.#stepper.stage,
        ...this.onDevice,
      })),
      this.trigger(button("Check", "Run every stage, and find the first that differs"), "check", () => this.onDevice),
      select(
        "Target",
        targets.map((name) => [name, name]),
        this.#target,
        (name) => (this.#target = name),
      ),
      this.trigger(button("Compile", "Compile for this target, and add XLA's passes as stages"), "compile", () => ({ target: this.#target })),
    );
  }

  showProgress({ text, done, total }) {
    this.#open("busy", h(".headline", {}, h("progress", total ? { value: done, max: total } : {}), text));
  }

  showOutcome({ tone, headline, sections = [] }) {
    const sign = { good: "✓", warning: "⚠", bad: "✗" }[tone];
    const close = !this.#stepper.channel.isClosed && button("×", "Dismiss", () => this.hide(), "bare");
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
