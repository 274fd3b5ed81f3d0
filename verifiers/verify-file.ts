import { InputError } from '../core/errors.ts';
import type { Message } from '../core/task.ts';
import type { Verdict, VerifierSpec } from '../core/verifier.ts';
import { readRecords } from '../datasets/formats/file.ts';
import type { FileRecord } from '../datasets/formats/record.ts';
import { answerOfRow, taskFromRow } from '../datasets/layouts/task.ts';
import { type Row, RowError } from '../datasets/row.ts';
import { type Case, errorVerdict } from './grade.ts';
import type { VerifierPool } from './pool.ts';

/** Enough to keep the pool busy, while memory stays flat however long the file is. */
const rowsAtOnce = 512;

function promptOf(row: Row): Message[] {
  try {
    return taskFromRow(row).prompt;
  } catch (error) {
    // Most verifiers need no prompt.
    if (error instanceof RowError) return [];
    throw error;
  }
}

/** The case, or why the record is none. */
function caseOf(record: FileRecord): Case | string {
  if ('reason' in record) return record.reason;
  const { response, ...row } = record.row;
  if (typeof response !== 'string' && typeof response !== 'number') return 'the row needs a "response" that is text';
  try {
    return { response: String(response), answer: answerOfRow(row), prompt: promptOf(row), row };
  } catch (error) {
    if (error instanceof InputError) return error.message;
    throw error;
  }
}

/** A verdict for each row of a file of dataset rows plus `response`, in order. An error's reason names its line. */
export async function* verifyFile(
  file: string,
  spec: VerifierSpec,
  pool: Pick<VerifierPool, 'verify'>,
): AsyncIterable<Verdict[]> {
  async function verify(records: FileRecord[]): Promise<Verdict[]> {
    const cases = records.map(caseOf);
    const good = cases.filter((each) => typeof each !== 'string');
    const verdicts = (await pool.verify(spec, good)).reverse();
    return cases.map((each, index) => {
      const verdict = typeof each === 'string' ? errorVerdict(each) : verdicts.pop()!;
      if (verdict.verdict !== 'error') return verdict;
      return { ...verdict, reason: `line ${records[index]!.line}: ${verdict.reason ?? 'the check failed'}` };
    });
  }
  const records: FileRecord[] = [];
  for await (const record of readRecords(file)) {
    if (records.push(record) === rowsAtOnce) yield await verify(records.splice(0));
  }
  yield await verify(records);
}
