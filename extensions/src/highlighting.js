// Highlighting for .mlir files, and for cells that start with %%mlir.

import { Compartment, EditorState, Prec } from "@codemirror/state";
import { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } from "@jupyterlab/codemirror";

import { mlir } from "./language.js";

const MIME_TYPE = "text/x-mlir";
const MAGIC = /^%%mlir\b/;
const OVERRIDE = Prec.highest(mlir);
const NO_OVERRIDE = [];

function magicCells({ model }) {
  const language = new Compartment();
  const languageOf = (text) => (MAGIC.test(text) ? OVERRIDE : NO_OVERRIDE);
  const follow = EditorState.transactionExtender.of(({ newDoc, startState }) => {
    const wanted = languageOf(newDoc.line(1).text);
    return wanted === language.get(startState) ? null : { effects: language.reconfigure(wanted) };
  });
  return EditorExtensionRegistry.createImmutableExtension([language.of(languageOf(model.sharedModel.getSource())), follow]);
}

export const highlighting = {
  id: "tpu-workbench:highlighting",
  description: "Highlights MLIR in files and in %%mlir cells.",
  autoStart: true,
  requires: [IEditorLanguageRegistry, IEditorExtensionRegistry],
  activate(app, languages, extensions) {
    app.docRegistry.addFileType({ name: "mlir", displayName: "MLIR", extensions: [".mlir"], mimeTypes: [MIME_TYPE] });
    languages.addLanguage({ name: "MLIR", mime: MIME_TYPE, extensions: ["mlir"], support: mlir });
    extensions.addExtension({ name: "tpu-workbench:magic-cells", factory: magicCells });
  },
};
