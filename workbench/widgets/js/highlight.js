// Colouring one line of MLIR or HLO.

import { shownAt } from "./cuts.js";
import { count, h } from "./dom.js";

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

function tokenize(text, edits, found) {
  return [...text.matchAll(TOKEN)].map((match) => {
    const overlaps = ([from, to]) => from < match.index + match[0].length && match.index < to;
    const [isEdited, isFound] = [edits.some(overlaps), found.some(overlaps)];
    const kind = NAMES[match.findIndex((group, index) => index > 0 && group !== undefined) - 1];
    return { text: match[0], at: match.index, kind, isEdited, isFound, isMarked: isEdited || isFound };
  });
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
function onlyMarked(dictionary) {
  const kept = [];
  const skipped = [];
  const flush = () => skipped.length && kept.push(elision(skipped.splice(0), kept.length ? ", " : ""));
  for (const entry of entriesOf(dictionary.slice(1, -1))) {
    const isMarked = entry.some((token) => token.isMarked && !/^[, ]/.test(token.text));
    if (isMarked) flush();
    (isMarked ? kept : skipped).push(...entry);
  }
  flush();
  return [dictionary[0], ...kept, dictionary.at(-1)];
}

// Folds attribute dictionaries and operand types away, but never an edit, a match, a device or a constant.
function abridge(tokens) {
  const kept = [];
  for (let index = 0; index < tokens.length; index++) {
    const { text } = tokens[index];
    const isSignature = text === "(" && tokens[index - 2]?.text === ":" && tokens[index - 3]?.text === " ";
    const end = text === "{" ? closing(tokens, index, "{", "}") : isSignature ? closing(tokens, index, "(", ")") : -1;
    const inside = tokens.slice(index, end + 1);
    const whole = inside.map((token) => token.text).join("");
    const isMarked = inside.some((token) => token.isMarked);
    const isDictionary = text === "{" && inside.some((token) => token.kind === "key");
    if (end < 0 || (isMarked && !isDictionary) || (text === "{" && /^\{value = |^.{0,12}$/.test(whole))) {
      kept.push(tokens[index]);
    } else if (isMarked) {
      kept.push(...onlyMarked(inside));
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

function matchesIn(text, query) {
  const [within, sought, spans] = [text.toLowerCase(), query.toLowerCase(), []];
  for (let at = sought ? within.indexOf(sought) : -1; at >= 0; at = within.indexOf(sought, at + sought.length)) {
    spans.push([at, at + sought.length]);
  }
  return spans;
}

// A token's text, with a button that counts what is missing in the place of each cut.
function withButtons({ text, at }, cuts) {
  const parts = [];
  let done = 0;
  for (const { position, start, end } of cuts.filter((cut) => at <= cut.position && cut.position < at + text.length)) {
    const title = `${(end - start).toLocaleString("en")} characters are left out. Click to show them.`;
    parts.push(text.slice(done, position - at), h("span.cut", { "data-cut": start, title }, `…${count(end - start)} chars`));
    done = position - at + 1;
  }
  return [...parts, text.slice(done)];
}

export function highlight(line, { isBrief = false, value = null, query = "" } = {}) {
  const spans = line.cuts ?? [];
  const edits = (line.edits ?? []).map(([from, to]) => [shownAt(spans, from), shownAt(spans, to - 1) + 1]);
  const cuts = spans.map(([start, end]) => ({ position: shownAt(spans, start), start, end }));
  const tokens = tokenize(line.text, edits, matchesIn(line.text, query));
  return (isBrief ? abridge(tokens) : tokens).flatMap((token) => {
    const { text, kind, isEdited, isFound, title } = token;
    const content = withButtons(token, cuts);
    if (kind === "plain" && !token.isMarked) return content;
    const id = kind === "value" ? line.values?.[text] : null;
    const classes = [kind, isEdited && "edited", isFound && "found", id && id === value && "traced"].filter(Boolean);
    return h(`span.${classes.join(".")}`, { "data-value": id, title }, content);
  });
}
