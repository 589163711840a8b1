// A saved stepper whose widget no kernel has any more shows its table of stages, not "model not found".

import { INotebookTracker } from "@jupyterlab/notebook";

const WIDGET = "application/vnd.jupyter.widget-view+json";

function savedSteppers(panel) {
  const cells = [...(panel.model?.cells ?? [])].filter((cell) => cell.type === "code");
  const outputs = cells.flatMap(({ outputs }) => Array.from({ length: outputs.length }, (_, n) => outputs.get(n)));
  return outputs.filter(({ data, metadata }) => metadata["tpu-workbench"]?.is_stepper && data[WIDGET]);
}

async function liveWidgets({ sessionContext }) {
  await sessionContext.ready;
  const reply = await sessionContext.session?.kernel?.requestCommInfo({ target_name: "jupyter.widget" });
  return reply?.content.comms ?? {};
}

async function showTables(panel) {
  await panel.context.ready;
  const steppers = savedSteppers(panel);
  if (!steppers.length) return;
  const live = await liveWidgets(panel);
  if (panel.isDisposed) return;
  const wasDirty = panel.model.dirty;
  for (const output of savedSteppers(panel).filter((one) => steppers.includes(one))) {
    const { [WIDGET]: widget, ...data } = output.data;
    if (!(widget.model_id in live)) output.setData({ data });
  }
  panel.model.dirty = wasDirty; // The user has changed nothing.
}

export const reopening = {
  id: "tpu-workbench:reopening",
  description: "Shows the table of stages in the place of a stepper that is gone.",
  autoStart: true,
  requires: [INotebookTracker],
  activate(app, notebooks) {
    notebooks.widgetAdded.connect((_, panel) => showTables(panel));
  },
};
