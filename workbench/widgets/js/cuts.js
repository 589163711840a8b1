// A long line comes with one "…" for each span in its `cuts`. Those spans, like its `edits`, count in the whole line.

export function shownAt(cuts, offset) {
  let shift = 0;
  for (const [start, end] of cuts) {
    if (offset < start) break;
    if (offset < end) return start - shift;
    shift += end - start - 1;
  }
  return offset - shift;
}

export function withCuts(whole, cuts) {
  return [...cuts, [whole.length]].map(([start], n) => whole.slice(cuts[n - 1]?.[1] ?? 0, start)).join("…");
}

// The line with `piece`, which stands at `from` in the whole, put back wherever it was cut.
export function opened(line, [from, piece]) {
  let { text } = line;
  const cuts = [];
  for (const [start, end] of line.cuts.toReversed()) {
    const [first, last] = [Math.max(start, from), Math.min(end, from + piece.length)];
    if (first >= last) {
      cuts.unshift([start, end]);
      continue;
    }
    const at = shownAt(line.cuts, start);
    const [before, after] = [first > start ? [[start, first]] : [], last < end ? [[last, end]] : []];
    const restored = "…".repeat(before.length) + piece.slice(first - from, last - from) + "…".repeat(after.length);
    text = text.slice(0, at) + restored + text.slice(at + 1);
    cuts.unshift(...before, ...after);
  }
  return { ...line, text, cuts };
}
