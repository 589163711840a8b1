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

// What stands for `tokens`. It names the device, if they hold one.
function elision(tokens, before, after = "") {
  const title = tokens.map((token) => token.text).join("");
  const device = title.match(/(?:^|[{ ])device = "(?:[^"]*device:)?([^"]+)"/)?.[1];
  return { text: `${before}…${device ? ` on ${device}` : ""}${after}`, kind: "elided", title };
}

// The entries of a dictionary, each after the comma that leads to it.
function entriesOf(tokens) {
  const entries = [[]];
  let depth = 0;
  for (const token of tokens) {
    depth += /^[([{<]$/.test(token.text) - /^[)\]}>]$/.test(token.text);
    if (depth === 0 && token.text === ",") entries.push([]);
    entries.at(-1).push(token);
  }
  return entries;
}

// A dictionary in which each run of the entries that were left alone is one ellipsis.
function onlyEdited(dictionary) {
  const kept = [];
  const skipped = [];
  const flush = () => skipped.length && kept.push(elision(skipped.splice(0), kept.length ? ", " : ""));
  for (const entry of entriesOf(dictionary.slice(1, -1))) {
    const isEdited = entry.some((token) => token.isEdited && !/^[, ]/.test(token.text));
    if (isEdited) flush();
    (isEdited ? kept : skipped).push(...entry);
  }
  flush();
  return [dictionary[0], ...kept, dictionary.at(-1)];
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
    const isEdited = inside.some((token) => token.isEdited);
    const isDictionary = text === "{" && inside.some((token) => token.kind === "key");
    if (end < 0 || (isEdited && !isDictionary) || (text === "{" && /^\{value = |^.{0,12}$/.test(whole))) {
      kept.push(tokens[index]);
    } else if (isEdited) {
      kept.push(...onlyEdited(inside));
      index = end;
    } else if (isSignature && tokens[end + 2]?.text === "->") {
      index = end + 3;
    } else {
      kept.push(elision(inside, text, tokens[end].text));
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
