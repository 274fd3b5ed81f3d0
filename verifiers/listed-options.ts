/** Finds the options that a multiple-choice prompt lists. */
import type { Message } from '../core/text/task.ts';

/** The text of each option by its letter. */
export type ListedOptions = Map<string, string>;

/** An option's label anywhere in a line: `A.`, `A)`, `A:`, `(A)`, or `\textbf{(A)}` as in contest problems. */
const LABEL =
  /\\(?:textbf|mathrm|text|mathbf) ?\{ ?\(([A-Z])\)[\\ ]*\}|(?<![\w\\'])\(([A-Z])\)|(?<=^|\s)([A-Z])(?:\)|[.:](?=\s))/g;
/** A label at the start of a line. These are preferred, since an option's own text may hold something like a label. */
const LINE_LABEL = /^ *\(?([A-Z])[).:]/gm;

/** Fewer labels than this, within a line, may be the points of a figure or the parts of a problem. */
const LEAST_IN_ROW = 3;

/** The last sequence of two or more labels in alphabetical order from A. */
function lastRun(text: string, pattern: RegExp): RegExpExecArray[] {
  const runs: RegExpExecArray[][] = [];
  for (const label of text.matchAll(pattern)) {
    const position = label.slice(1).join('').charCodeAt(0) - 65;
    if (position === 0) runs.push([]);
    if (position === runs.at(-1)?.length) runs.at(-1)!.push(label);
  }
  return runs.findLast((run) => run.length > 1) ?? [];
}

/** The options that the last user's turn lists, one on each line or all in a row. Empty if it lists none. */
export function listedOptions(prompt: Message[]): ListedOptions {
  const asked = prompt.findLast(({ role }) => role === 'user')?.content ?? '';
  const [byLine, anywhere] = [lastRun(asked, LINE_LABEL), lastRun(asked, LABEL)];
  const labels = byLine.length >= anywhere.length || anywhere.length < LEAST_IN_ROW ? byLine : anywhere;
  return new Map(
    labels.map((label, i) => {
      const [line = ''] = asked
        .slice(label.index + label[0].length, labels[i + 1]?.index)
        .trim()
        .split('\n');
      // On one line, a sentence such as "Give your answer ..." may follow the last option.
      const text = labels === byLine ? line : line.split(/\.? (?=[A-Z][a-z']+ [a-z])/)[0]!;
      return [
        String.fromCharCode(65 + i),
        text
          .replace(/\\q?quad|^\\ /g, ' ')
          .trim()
          .replace(/[,;]$/, ''),
      ];
    }),
  );
}
