// Colouring one line of MLIR or HLO.

import { h } from "./dom.js";

const KINDS = {
  comment: /\/\/.*/,
  op: /"[a-z_]+\.[\w.]+"(?=\()|\b(?:tf_executor|tf_device|func|stablehlo|mhlo|arith)\.[\w.]+(?![\w.]| =)|(?<= )[a-z][a-z-]+(?=\()/,
  string: /"(?:[^"\\]|\\.)*"?/,
  value: /%[\w.$-]+(?:#\d+)?/,
  symbol: /[@^][\w.$]+/,
  type: /\btensor<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>|![\w.]+|\b(?:[su]?i|[suc]|b?f)\d+\b(?:\[[\d,]*\])?|\bpred\[[\d,]*\]/,
  key: /[A-Za-z_][\w.$]*(?= ?=)/,
  keyword: /\b(?:module|return|call|wraps|private|public|attributes|as|dense|array|true|false|ENTRY|ROOT|HloModule)\b/,
  number: /-?\b\d[\d.]*(?:[eE][-+]?\d+)?\b|\b0x[\dA-F]+/,
  plain: /[\w.$]+| +|->|[^]/,
};
const NAMES = Object.keys(KINDS);
const TOKEN = new RegExp(NAMES.map((name) => `(${KINDS[name].source})`).join("|"), "g");

function tokenize(text, edits) {
  return [...text.matchAll(TOKEN)].map((match) => ({
    text: match[0],
    kind: NAMES[match.findIndex((group, index) => index > 0 && group !== undefined) - 1],
    isEdited: edits.some(([from, to]) => from < match.index + match[0].length && match.index < to),
  }));
}

function closing(tokens, start, open, close) {
  let depth = 0;
  for (let index = start; index < tokens.length; index++) {
    depth += (tokens[index].text === open) - (tokens[index].text === close);
    if (depth === 0) return index;
  }
  return -1;
}

// Folds attribute dictionaries and operand types away, but never what the pass edited, a device or a constant.
function abridge(tokens) {
  const kept = [];
  for (let index = 0; index < tokens.length; index++) {
    const { text } = tokens[index];
    const isSignature = text === "(" && tokens[index - 2]?.text === ":" && tokens[index - 3]?.text === " ";
    const end = text === "{" ? closing(tokens, index, "{", "}") : isSignature ? closing(tokens, index, "(", ")") : -1;
    const inside = tokens.slice(index, end + 1);
    const whole = inside.map((token) => token.text).join("");
    if (end < 0 || inside.some((token) => token.isEdited) || (text === "{" && /^\{value = |^.{0,12}$/.test(whole))) {
      kept.push(tokens[index]);
    } else if (isSignature && tokens[end + 2]?.text === "->") {
      index = end + 3;
    } else {
      const device = whole.match(/[{ ]device = "(?:[^"]*device:)?([^"]+)"/)?.[1];
      kept.push({ text: `${text}…${device ? ` on ${device}` : ""}${tokens[end].text}`, kind: "elided", title: whole });
      index = end;
    }
  }
  return kept;
}

export function highlight(line, { isBrief = false, value = null, query = "" } = {}) {
  const edits = [...(line.edits ?? [])];
  const found = query ? line.text.toLowerCase().indexOf(query.toLowerCase()) : -1;
  if (found >= 0) edits.splice(0, edits.length, [found, found + query.length]);
  const tokens = tokenize(line.text, edits);
  return (isBrief ? abridge(tokens) : tokens).map(({ text, kind, isEdited, title }) => {
    if (kind === "plain" && !isEdited) return text;
    const id = kind === "value" ? line.values?.[text] : null;
    const emphasis = isEdited ? (found >= 0 ? "found" : "edited") : "";
    return h(`span.${kind}.${emphasis}.${id && id === value ? "traced" : ""}`, { "data-value": id, title }, text);
  });
}
