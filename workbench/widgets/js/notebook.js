// The stepper in a notebook: its traits and messages are those of the box around the widget that runs this.

import { Stepper } from "./stepper.js";

export async function render({ model: screen, el }) {
  const manager = screen.widget_manager;
  const model = await manager.get_model(screen.get("stepper_id"));
  const owner = {};
  const stepper = new Stepper({
    get: (name) => model.get(name),
    set: (name, value) => model.set(name, value),
    save_changes: () => model.save_changes(),
    send: (message) => model.send(message),
    on: (event, listener) => model.on(event, listener, owner),
  });
  el.append(stepper.element);
  stepper.start();

  // A restart shows in the model, but a shutdown only in JupyterLab's connection to the kernel.
  const [kernel, disconnect] = [manager.kernel, () => stepper.disconnect()];
  model.on("comm_live_update", () => model.comm_live || disconnect(), owner);
  kernel?.disposed?.connect(disconnect);
  if (model.comm_live === false) disconnect();
  return () => {
    model.off(null, null, owner);
    kernel?.disposed?.disconnect(disconnect);
  };
}
