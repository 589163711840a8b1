// MLIR for CodeMirror.

import { LanguageSupport, StreamLanguage } from "@codemirror/language";

const TOKENS = [
  [/\/\/.*/, "comment"],
  [/%%mlir\b.*/, "meta"],
  [/"[a-z_]+\.[\w.]+"(?=\s*\()/, "builtin"],
  [/"(?:[^"\\]|\\.)*"?/, "string"],
  [/%[\w.$-]+(?:#\d+)?/, "variableName.special"],
  [/[@^][\w.$]+/, "variableName.definition"],
  [/tensor<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>|![\w.]+|(?:[su]?i|b?f)\d+\b/, "atom"],
  [/#[\w.]+/, "meta"],
  [/[A-Za-z_][\w.$]*(?=\s*=)/, "propertyName"],
  [/(?:module|return|call|wraps|private|public|attributes|as|loc|dense|array|true|false)\b(?!\.)/, "keyword"],
  [/[a-z_]+\.[\w.]+/, "builtin"],
  [/-?(?:0x[\dA-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)/, "number"],
  [/[\w.$]+|[^]/, null],
];

export const mlir = new LanguageSupport(
  StreamLanguage.define({
    name: "mlir",
    languageData: { commentTokens: { line: "//" } },
    token: (stream) => TOKENS.find(([pattern]) => stream.match(pattern))[1],
  }),
);
