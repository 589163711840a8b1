// The strip above the views: the stage's name and purpose, what can be done to its pass, and more room.

import { button, fill, h, keepingFocus, toggle } from "./dom.js";

export class Header {
  #stepper;
  #heading = h(".heading");

  constructor(stepper) {
    this.#stepper = stepper;
    const showInspector = (isOn) =>
      keepingFocus(stepper.element, () => stepper.element.classList.toggle("wb-uninspected", !isOn));
    const resize = () => (document.fullscreenElement ? document.exitFullscreen() : stepper.element.requestFullscreen());
    this.inspectorToggle = toggle(h("span.icon.panel"), "Inspector (i)", true, showInspector);
    this.fullScreenButton = button(h("span.icon.corners"), "Full screen (f)", () => stepper.guard(resize));
    const room = h(".actions", {}, this.inspectorToggle, this.fullScreenButton);
    this.element = h("header.top", {}, this.#heading, stepper.actions.element, room);
  }

  draw() {
    const stepper = this.#stepper;
    const entry = stepper.outline.stages.find(({ index }) => index === stepper.stage);
    const { name, summary, is_off: isOff, is_idle: isIdle } = entry;
    const edit = (label, title, question) =>
      button(label, title, () => stepper.act(question, { stage: entry.index }), "bare");
    const edits = [
      !isIdle && entry.can_enter && edit("Step in", "Go through this pass one rewrite at a time", "enter"),
      entry.can_switch && edit(isOff ? "Switch on" : "Switch off", "Compile again from here", "switch"),
    ];
    fill(
      this.#heading,
      h(
        ".title",
        {},
        button("‹", "Previous stage (←)", () => stepper.step(-1)),
        button("›", "Next stage (→)", () => stepper.step(1)),
        h("strong", {}, name),
        entry.is_pass && stepper.outline.is_live && edits,
      ),
      h(".summary", { title: summary }, isIdle && !isOff && h("em", {}, "Changed nothing here. "), summary),
    );
  }
}
