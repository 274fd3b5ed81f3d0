/** Recognises the rows that carry what grades them: tests, a database, IFEval instructions or a Countdown puzzle. */
import { columnKey, isBlank, isRow, textOf } from '../row.ts';
import type { Columns } from './columns.ts';
import { isCountdown } from './countdown.ts';

const testColumns = [
  ...['entry_point', 'test_list', 'test', 'tests', 'test_code', 'unit_tests', 'test_cases', 'input_output'],
  ...['public_tests', 'official_tests', 'public_test_cases', 'private_test_cases'],
].map(columnKey);

/** A column named `test` may only say which split a row is in, so it must look like code or JSON. */
const holdsTests = (value: unknown, key: string): boolean =>
  key === 'test' || key === 'tests' ? /[({[]|^assert /.test(textOf(value)) : !isBlank(value);

function hasTests(columns: Columns): boolean {
  const [info, rewardModel] = [columns.get('verificationinfo'), columns.get('rewardmodel')];
  return (
    testColumns.some((key) => holdsTests(columns.get(key), key)) ||
    (!isBlank(info) && textOf(info).includes('test_cases')) ||
    (isRow(rewardModel) && columns.get('ability') === 'code')
  );
}

function hasDatabase(columns: Columns): boolean {
  const context = columns.get('context');
  return (
    !isBlank(columns.get('dbid') ?? columns.get('sqlcontext')) ||
    (typeof context === 'string' && /^\s*CREATE TABLE /i.test(context))
  );
}

/** The verifier that grades such a row, which then needs no gold answer. Undefined for any other row. */
export function verifierInRow(columns: Columns): string | undefined {
  if (!isBlank(columns.get('instructionidlist'))) return 'instructions';
  if (hasTests(columns)) {
    const language = textOf(columns.get('language') ?? columns.get('taskid'));
    return /^(js|javascript)\b/i.test(language) ? 'javascript' : 'python';
  }
  if (hasDatabase(columns)) return 'sql';
  return isCountdown(columns) ? 'countdown' : undefined;
}
