/** Finds the final answer that a response marks with `\boxed{}`, `####` or an answer tag. */
/** A marked answer, with the position of its markup in the response. */
export interface MarkedAnswer {
  mark: 'box' | 'hashes' | 'tag';
  text: string;
  start: number;
  end: number;
}

/** The index of the brace that closes the one at `open`, or -1. Escaped braces are text. */
export function closingBrace(text: string, open: number): number {
  let depth = 0;
  for (let i = open; i < text.length; i++) {
    if (text[i] === '\\') i++;
    else if (text[i] === '{') depth++;
    else if (text[i] === '}' && --depth === 0) return i;
  }
  return -1;
}

/** The outermost boxes, in order. A box that never closes was truncated, and counts as an empty answer. */
export function boxes(text: string): MarkedAnswer[] {
  const found: MarkedAnswer[] = [];
  const opening = /\\(?:boxed|fbox|framebox)(?:\s*\{| +([^\s${}]+))/g;
  for (let match = opening.exec(text); match; match = opening.exec(text)) {
    if (match[1] !== undefined) {
      found.push({ mark: 'box', text: match[1], start: match.index, end: opening.lastIndex });
      continue;
    }
    const close = closingBrace(text, opening.lastIndex - 1);
    const end = close < 0 ? text.length : close + 1;
    const inside = close < 0 ? '' : text.slice(opening.lastIndex, close);
    // Skip an empty box: the model is repeating the prompt's "put your answer in \boxed{}".
    if (close < 0 || inside.trim()) found.push({ mark: 'box', text: inside.trim(), start: match.index, end });
    opening.lastIndex = end;
  }
  return found;
}

function tags(text: string): MarkedAnswer[] {
  const found: MarkedAnswer[] = [];
  let open: RegExpExecArray | undefined;
  for (const tag of text.matchAll(/<(\/?)(?:final_)?answer>|<\|(?:begin|(end))_of_box\|>/gi)) {
    const closes = tag[1] || tag[2];
    if (closes && open) {
      const inside = text.slice(open.index + open[0].length, tag.index).trim();
      found.push({ mark: 'tag', text: inside, start: open.index, end: tag.index + tag[0].length });
    }
    open = closes ? undefined : tag;
  }
  return found;
}

/** `####` is also a Markdown heading. It marks an answer on the last line, or where a bare number follows it. */
function hashes(text: string): MarkedAnswer[] {
  const length = text.trimEnd().length;
  return [...text.matchAll(/(?<!#)####(?!#)\s*([^\s#][^\n]*?)(?=####|\n|$)/g)].flatMap((match) => {
    const end = match.index + match[0].length;
    const line = match[1]!.trim();
    const isAnswer = end >= length || /^[-$]{0,2}\d[\d,./]*%?$/.test(line);
    return isAnswer ? [{ mark: 'hashes' as const, text: line, start: match.index, end }] : [];
  });
}

/**
 * The answers of one kind of mark, in order: the kind whose last answer ends latest. Where marks nest, that is the
 * outer one.
 */
export function markedAnswers(response: string): MarkedAnswer[] {
  const end = (found: MarkedAnswer[]): number => found.at(-1)?.end ?? -1;
  return [boxes(response), hashes(response), tags(response)].reduce((a, b) => (end(b) >= end(a) ? b : a));
}

const MAX_NESTED_MARKS = 4;

/** What the last box, `####` line or answer tag holds; undefined if the response marks no answer. */
export function finalAnswer(response: string): string | undefined {
  let answer: string | undefined;
  for (let depth = 0; depth < MAX_NESTED_MARKS; depth++) {
    const inner = markedAnswers(answer ?? response).at(-1);
    if (!inner) break;
    answer = inner.text;
  }
  return answer;
}
