/** Countdown's two public layouts: the columns `nums` and `target`, and verl's `ground_truth` with `numbers` and `target`. */
import { verifierUses } from '../../core/interfaces/verifier.ts';
import { structured } from '../formats/json-value.ts';
import { isRow, textOf } from '../row.ts';
import type { Columns } from './columns.ts';

export type Countdown = { numbers: number[]; target: number };

export const countdownQuestion = ({ numbers, target }: Countdown): string =>
  `Make ${target} from ${numbers.join(', ')}. Use each number exactly once, with + - * / and brackets.`;

/** In a CSV file or spreadsheet the list is text: `[3, 5, 9]`, or `[3 5 9]` as NumPy prints it. */
function puzzleFrom(list: unknown, goal: unknown): Countdown | undefined {
  const items = textOf(list).match(/[^\s,"[\]]+/g) ?? [];
  const [target, ...numbers] = [textOf(goal), ...items].map((text) => (text.trim() ? Number(text) : Number.NaN));
  return numbers.length > 0 && [target, ...numbers].every(Number.isSafeInteger)
    ? { numbers, target: target! }
    : undefined;
}

function inGroundTruth(columns: Columns): Countdown | undefined {
  const rewardModel = columns.get('rewardmodel');
  const truth = isRow(rewardModel) ? structured(rewardModel.ground_truth) : undefined;
  return isRow(truth) ? puzzleFrom(truth.numbers ?? truth.nums, truth.target) : undefined;
}

export function countdownOf(columns: Columns): Countdown | undefined {
  return inGroundTruth(columns) ?? puzzleFrom(columns.get('numbers') ?? columns.get('nums'), columns.get('target'));
}

/**
 * Other tasks have `numbers` and a `target` too, as in "Add these", where the target is the answer. What marks
 * Countdown is that its prompt shows the target.
 */
export function isCountdown(columns: Columns): boolean {
  const { verifier, template, columns: named } = columns.spec;
  const puzzle = countdownOf(columns);
  if (!puzzle) return false;
  if (verifier !== undefined) return verifierUses(verifier).some(({ name }) => name === 'countdown');
  if (inGroundTruth(columns)) return true;
  if (named?.answer || columns.nameOf('answer')?.toLowerCase() !== 'target') return false;
  if (template) return /\{\{\s*target\s*\}\}/i.test(template);
  const prompt = columns.find('prompt') ?? columns.find('messages');
  if (prompt === undefined) return true;
  // Count its occurrences: in "Which is largest?" the target is in the prompt too, but only as one of the numbers.
  const shown = textOf(prompt).match(/\d+/g) ?? [];
  const isTarget = (number: string | number): boolean => Number(number) === puzzle.target;
  return shown.filter(isTarget).length > puzzle.numbers.filter(isTarget).length;
}

/** The prompt of a row that holds only a puzzle's numbers. */
export function countdownPrompt(columns: Columns): string | undefined {
  const puzzle = countdownOf(columns);
  return puzzle && `${countdownQuestion(puzzle)}\nPut the expression in \\boxed{}.`;
}
