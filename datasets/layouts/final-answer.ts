import { boxes } from '../../core/extract.ts';

/** A final line of `#### 1,200`, or of `A: 1200` after some working. A Markdown heading has text after it. */
function markedLastLine(text: string): string | undefined {
  const lastLine = text.slice(text.lastIndexOf('\n') + 1);
  const mark = lastLine.lastIndexOf('####');
  const marked = mark >= 0 ? lastLine.slice(mark + 4) : lastLine === text ? '' : /^A: (-?[\d.,]+)$/.exec(lastLine)?.[1];
  const answer = marked?.trim();
  if (!answer) return undefined;
  return /^-?\d{1,3}(,\d{3})+(\.\d+)?$/.test(answer) ? answer.replaceAll(',', '') : answer;
}

function lastTagged(text: string): string | undefined {
  const start = text.lastIndexOf('<answer>');
  const end = text.indexOf('</answer>', start);
  return start < 0 || end < 0 ? undefined : text.slice(start + '<answer>'.length, end).trim();
}

export function afterThinking(text: string): string {
  const end = text.lastIndexOf('</think>');
  return (end < 0 ? text : text.slice(end + '</think>'.length)).trim();
}

/** The answer that a worked solution marks as final, if it marks one. */
export function markedAnswer(solution: string): string | undefined {
  const text = afterThinking(solution);
  return boxes(text).at(-1)?.text ?? markedLastLine(text) ?? lastTagged(text);
}

/** The answer of a solution that closes with "The answer is: 42". */
export function closingAnswer(solution: string): string | undefined {
  return /\b[Tt]he (?:final )?answer is:? (\S[^\n]{0,60}?)\.?$/.exec(solution.trim().slice(-100))?.[1];
}

/** GSM8K's `<<48/2=24>>` notes were calls to a calculator, which a model should not learn to write. */
export function withoutCalculatorNotes(solution: string): string {
  return solution.replace(/<<[-+*/()\d., ]{1,200}=[-\d.,/eE+ ]{1,60}>>/g, '');
}
