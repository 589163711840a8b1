// "Open in Workbench" in the file browser: a new notebook beside the file, already running.

import { IFileBrowserFactory } from "@jupyterlab/filebrowser";
import { NotebookActions } from "@jupyterlab/notebook";

const COMMAND = "tpu-workbench:open";
const PROGRAM_FILE = /\.(mlir|mlirbc|pb|binpb|pbtxt|log|hlo|hlotxt|txt|keras)(\.(gz|xz))?$/i;

export const opening = {
  id: "tpu-workbench:opening",
  description: "Opens a program or a directory of dumps in the stepper.",
  autoStart: true,
  requires: [IFileBrowserFactory],
  activate(app, browsers) {
    // Of several selected files, it is the one under the pointer.
    const chosen = () => {
      const selected = [...(browsers.tracker.currentWidget?.selectedItems() ?? [])];
      const row = app.contextMenuHitTest((node) => node.classList.contains("jp-DirListing-item"));
      const name = row?.querySelector(".jp-DirListing-itemText")?.textContent;
      return selected.length === 1 ? selected[0] : selected.find((item) => item.name === name);
    };
    app.commands.addCommand(COMMAND, {
      label: "Open in Workbench",
      isVisible: () => chosen()?.type === "directory" || PROGRAM_FILE.test(chosen()?.name),
      async execute() {
        const [{ name }, cwd] = [chosen(), browsers.tracker.currentWidget.model.path];
        const panel = await app.commands.execute("notebook:create-new", { cwd, kernelName: "python3" });
        await Promise.all([panel.context.ready, panel.sessionContext.ready]);
        // A JSON string is a Python string too, whatever the file is called.
        const source = `import workbench as wb\n\ntrace = wb.trace(wb.load(${JSON.stringify(name)}))\ntrace`;
        panel.content.model.cells.get(0).sharedModel.setSource(source);
        app.shell.activateById(panel.id);
        await NotebookActions.runAll(panel.content, panel.sessionContext);
      },
    });
    app.contextMenu.addItem({ command: COMMAND, selector: ".jp-DirListing-item", rank: 1.5 });
  },
};
