import { InputError } from '../core/errors.ts';
import type { Verdict, VerifierSpec } from '../core/interfaces/verifier.ts';
import type { Message } from '../core/text/task.ts';
import { readRecords } from '../datasets/formats/file.ts';
import type { FileRecord } from '../datasets/formats/record.ts';
import { answerAndTraces } from '../datasets/layouts/answer.ts';
import { choicesOf } from '../datasets/layouts/choices.ts';
import type { ColumnChoice } from '../datasets/layouts/column-choice.ts';
import { Columns } from '../datasets/layouts/columns.ts';
import { withColumnChoice } from '../datasets/layouts/file-columns.ts';
import { taskFromRow } from '../datasets/layouts/task.ts';
import { type Row, RowError } from '../datasets/row.ts';
import { type Case, errorVerdict } from './grade.ts';
import type { VerifierPool } from './pool.ts';

/** Enough to keep the pool busy, while memory stays flat however long the file is. */
const rowsAtOnce = 512;

function promptOf({ row, spec, choice }: Columns): Message[] {
  try {
    return taskFromRow(row, spec, choice).prompt;
  } catch (error) {
    // Most verifiers need no prompt.
    if (error instanceof RowError) return [];
    throw error;
  }
}

type GradedRecord = FileRecord & { response?: unknown; choice?: ColumnChoice };

/** A row's `response` is what is being graded, so it is set apart before any column is taken for the answer. */
async function* gradedRecords(file: string): AsyncIterable<GradedRecord> {
  for await (const record of readRecords(file)) {
    const { response, ...row } = 'row' in record ? record.row : ({} as Row);
    yield 'row' in record ? { ...record, row, response } : record;
  }
}

/** The case to grade, or the reason why the record cannot be graded. */
function caseOf(record: GradedRecord, verifier: VerifierSpec): Case | string {
  if ('reason' in record) return record.reason;
  const { response, row, choice } = record;
  if (typeof response !== 'string' && typeof response !== 'number') return 'the row needs a "response" that is text';
  try {
    const columns = new Columns(row, { verifier }, choice);
    const { answer, aliases } = answerAndTraces(columns, choicesOf(columns));
    return { response: String(response), answer, aliases, prompt: promptOf(columns), row };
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
  async function verify(records: GradedRecord[]): Promise<Verdict[]> {
    const cases = records.map((record) => caseOf(record, spec));
    const good = cases.filter((each) => typeof each !== 'string');
    const verdicts = (await pool.verify(spec, good)).reverse();
    return cases.map((each, index) => {
      const verdict = typeof each === 'string' ? errorVerdict(each) : verdicts.pop()!;
      if (verdict.verdict !== 'error') return verdict;
      return { ...verdict, reason: `line ${records[index]!.line}: ${verdict.reason ?? 'the check failed'}` };
    });
  }
  const records: GradedRecord[] = [];
  for await (const { record, choice } of withColumnChoice(gradedRecords(file), { verifier: spec })) {
    if (records.push({ ...record, choice }) === rowsAtOnce) yield await verify(records.splice(0));
  }
  yield await verify(records);
}
