import { finalAnswer } from '../../core/text/extract.ts';
import { splitThinking } from '../../core/text/thinking.ts';

/** The answer that a worked solution marks as final, as a verifier finds it, or else gives in a last line `A: 1200`. */
export function markedAnswer(solution: string): string | undefined {
  const reply = splitThinking(solution).reply.trim();
  const answer = finalAnswer(reply) ?? /\nA: (-?[\d.,]+)$/.exec(reply)?.[1];
  // A number with commas between its thousands, such as 12,102.
  const isGrouped = answer && /^-?\d{1,3}(,\d{3})+(\.\d+)?$/.test(answer);
  // In a box, 12,102 may be a list.
  return isGrouped && !reply.includes(`{${answer}}`) ? answer.replaceAll(',', '') : answer;
}

/** The answer of a solution that closes with "The answer is: 42". */
export function closingAnswer(solution: string): string | undefined {
  return /\b[Tt]he (?:final )?answer is:? (\S[^\n]{0,60}?)\.?$/.exec(solution.trim().slice(-100))?.[1];
}

/** GSM8K's `<<48/2=24>>` notes were calls to a calculator, which a model should not learn to write. */
export function withoutCalculatorNotes(solution: string): string {
  return solution.replace(/<<[-+*/()\d., ]{1,200}=[-\d.,/eE+ ]{1,60}>>/g, '');
}
