// The strip above the views: the stage's name and purpose, what can be done to its pass, and more room.

import { button, fill, h, keepingFocus } from "./dom.js";

const NARROWEST_WITH_RAIL = 640;

export class Header {
  #stepper;
  #heading = h(".heading");
  #hasChosenRail = false;

  constructor(stepper) {
    this.#stepper = stepper;
    const resize = () => (document.fullscreenElement ? document.exitFullscreen() : stepper.element.requestFullscreen());
    this.railToggle = this.#panelToggle("rail", "List of stages (r)");
    this.railToggle.addEventListener("click", () => (this.#hasChosenRail = true));
    this.inspectorToggle = this.#panelToggle("inspector", "Inspector (i)");
    this.fullScreenButton = button(h("span.icon.corners"), "Full screen (f)", () => stepper.guard(resize));
    const room = h(".room", {}, this.railToggle, this.inspectorToggle, this.fullScreenButton);
    this.element = h("header.top", {}, this.#heading, stepper.actions.element, room);
  }

  // Until the user chooses, the rail shows where there is room for it.
  fitTo(width) {
    if (width && !this.#hasChosenRail) this.#showPanel("rail", this.railToggle, width >= NARROWEST_WITH_RAIL);
  }

  #panelToggle(name, title) {
    const toggle = button(h(`span.icon.${name}-icon`), title, () =>
      this.#showPanel(name, toggle, toggle.ariaPressed === "false"),
    );
    toggle.ariaPressed = true;
    return toggle;
  }

  #showPanel(name, toggle, isShown) {
    const { element, rail } = this.#stepper;
    if (toggle.ariaPressed === String(isShown)) return;
    toggle.ariaPressed = isShown;
    keepingFocus(element, () => element.classList.toggle(`wb-without-${name}`, !isShown));
    rail.showCurrent();
  }

  draw() {
    const { entry, outline, actions } = this.#stepper;
    if (!entry) return;
    const { index: stage, name, summary, is_off: isOff, is_idle: isIdle } = entry;
    const edit = (label, title, question, details = {}) =>
      actions.trigger(button(label, title, null, "bare"), question, () => details);
    const isInside = entry.is_inner || entry.is_entered;
    const edits = [
      isInside && edit("Step out", "Go back to the whole pass", "leave"),
      entry.can_enter && !isIdle && !isInside && edit("Step in", "Go through it a rewrite at a time", "enter", { stage }),
      entry.can_switch &&
        edit(isOff ? "Switch on" : "Switch off", "Compile again from here", "switch", { stage, is_on: isOff }),
    ];
    const state = isOff ? "Switched off. " : isIdle && "Changed nothing here. ";
    fill(
      this.#heading,
      h(
        ".title",
        {},
        button("‹", "Previous stage (←)", () => this.#stepper.step(-1)),
        button("›", "Next stage (→)", () => this.#stepper.step(1)),
        h("strong", { title: name }, name),
        outline.is_live && edits,
      ),
      h(".summary", { title: summary }, state && h("em", {}, state), summary),
    );
  }
}
