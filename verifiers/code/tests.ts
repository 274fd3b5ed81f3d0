/** Reads a row's tests from the layouts of HumanEval, MBPP, APPS, LiveCodeBench, CodeContests and verl. */
import { messageOf } from '../../core/errors.ts';
import { structured } from '../../datasets/formats/json-value.ts';
import { exactJson, exactText, isPacked, parseExactly, unpacked } from './stored-tests.ts';

type Row = Record<string, unknown>;
type Pair = [input: unknown, output: unknown];

export interface StdioCase {
  input: string;
  output: string;
}

/** Arguments and result as JSON text, so that they reach Python as the row spells them. */
export interface Call {
  args: string;
  result: string;
  /** As in APPS: the result may stand in a list of one. */
  mayBeWrapped: boolean;
  /** As in APPS: a first argument whose keys all spell integers had integers as keys before it became JSON. */
  integerKeys: boolean;
}

export type Tests =
  | { kind: 'unit'; sources: string[]; setup: string }
  | { kind: 'calls'; name: string; calls: Call[] }
  | { kind: 'stdio'; cases: StdioCase[] };

const unitColumns = ['test_list', 'test', 'tests', 'test_code', 'unit_tests', 'test_cases'];
const caseColumns = [
  ...['input_output', 'test_cases', 'tests', 'test', 'verification_info', 'official_tests'],
  ...['public_tests', 'private_tests', 'generated_tests', 'public_test_cases', 'private_test_cases'],
];

/**
 * These columns hold only test cases, so an unreadable one is an error. If it were skipped, the few public examples
 * would decide.
 */
const casesOnly = /^(?:input_output|(?:official|private|generated)_tests|(?:public|private)_test_cases)$/;

const isRecord = (value: unknown): value is Row => typeof value === 'object' && value !== null && !Array.isArray(value);

/** CSV and Parquet files hold lists as text: JSON, or as Python prints them. */
function decoded(value: unknown, parse: (json: string) => unknown = JSON.parse): unknown {
  if (typeof value !== 'string' || !/^\s*[[{]/.test(value)) return value;
  try {
    return parse(value);
  } catch {
    return structured(value);
  }
}

const isEmpty = (value: unknown): boolean =>
  typeof value === 'object' ? Object.values(value ?? {}).every(isEmpty) : String(value ?? '').trim() === '';

function strings(column: unknown): string[] {
  const list = [decoded(column)].flat();
  return list.every((each) => typeof each === 'string') ? list.filter((each) => each.trim()) : [];
}

/** The first of these columns that holds text. */
export function textOf(row: Row, ...columns: string[]): string {
  return columns.map((name) => row[name]).find((value): value is string => typeof value === 'string' && !!value) ?? '';
}

function pairs(column: unknown, parse?: (json: string) => unknown): Pair[] {
  const value = decoded(column, parse);
  if (Array.isArray(value)) {
    if (!value.some(isRecord)) return [];
    return value.map((each) => {
      const output = isRecord(each) && ['output', 'expected_output', 'expected', 'stdout'].find((name) => name in each);
      if (!output) throw new Error('a test case has no output');
      return [each.input ?? each.stdin ?? '', each[output]];
    });
  }
  if (!isRecord(value)) return [];
  if (Array.isArray(value.test_cases)) return pairs(value.test_cases, parse);
  const inputs = decoded(value.inputs ?? value.input, parse);
  const outputs = decoded(value.outputs ?? value.output, parse);
  if (!Array.isArray(inputs) || !Array.isArray(outputs)) return [];
  if (inputs.length !== outputs.length) throw new Error(`${inputs.length} test inputs have ${outputs.length} outputs`);
  return inputs.map((input, index) => [input, outputs[index]]);
}

function functionName(holder: unknown): string {
  const value = decoded(holder);
  if (Array.isArray(value)) return functionName(value.find(isRecord));
  return isRecord(value) ? textOf(value, 'fn_name', 'func_name') || functionName(value.test_cases) : '';
}

/** APPS gives a list of arguments; LiveCodeBench gives one JSON value a line. */
function callsOf(cases: Pair[]): Call[] {
  const mayBeWrapped = cases.every(([, output]) => Array.isArray(output) && output.length === 1);
  return cases.map(([input, output], index) => {
    if (typeof input !== 'string') {
      const args = exactJson(Array.isArray(input) ? input : [input]);
      return { args, result: exactJson(output), mayBeWrapped, integerKeys: true };
    }
    const args = `[${input.trim().split(/\n+/).join(',')}]`;
    const result = typeof output === 'string' ? output : exactJson(output);
    if (![args, result].every(isJson)) throw new Error(`the arguments or the result of test ${index + 1} are not JSON`);
    return { args, result, mayBeWrapped: false, integerKeys: false };
  });
}

function isJson(text: string): boolean {
  try {
    // Python writes these two as bare words, and reads them back.
    JSON.parse(text.replace(/Infinity|NaN/g, '0'));
    return true;
  } catch {
    return false;
  }
}

const lines = (value: unknown): string => exactText(Array.isArray(value) ? value.join('\n') : value);

function inColumn<T>(column: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw new Error(`the tests in ${column} cannot be read: ${messageOf(error)}`);
  }
}

function casesIn(columns: Row, row: Row): Tests | undefined {
  const holders = Object.entries(columns).map(([column, stored]) => {
    const text = isPacked(stored) ? inColumn(column, () => unpacked(stored)) : stored;
    return { column, text, value: decoded(text) };
  });
  const values = holders.map(({ value }) => value);
  let name = [row, row.metadata, ...values].map(functionName).find(Boolean);
  if (!name && values.flat().some((each) => isRecord(each) && each.testtype === 'functional')) {
    name = /\bdef (\w+)\(self\b/.exec(textOf(row, 'starter_code'))?.[1];
    if (!name) throw new Error('the tests call a function, and the row does not name it: give metadata.func_name');
  }
  const all = holders.flatMap(({ column, text, value }) =>
    inColumn(column, () => {
      const parsed = pairs(value);
      // Cases that are all text lose nothing in JSON.parse, and may be far too large to read twice.
      const found = parsed.flat().every((side) => typeof side === 'string') ? parsed : pairs(text, parseExactly);
      const rest = isRecord(value) ? { ...value, fn_name: '' } : value;
      if (found.length === 0 && casesOnly.test(column) && !isEmpty(rest))
        throw new Error('it holds no inputs and outputs, as JSON or packed');
      return found;
    }),
  );
  if (all.length === 0) return undefined;
  if (name) return { kind: 'calls', name, calls: callsOf(all) };
  return { kind: 'stdio', cases: all.map(([input, output]) => ({ input: lines(input), output: lines(output) })) };
}

/** The tests of a row, in whichever of the common layouts it has them. verl's layout keeps them in the answer. */
export function testsOf(row: Row, answer: string): Tests {
  const setup = [...strings(row.test_imports), ...strings(row.test_setup_code)].join('\n');
  const columns = Object.fromEntries(caseColumns.map((name) => [name, row[name]]));
  const cases = casesIn({ inputs: { inputs: row.inputs, outputs: row.outputs }, ...columns }, row);
  if (cases) return cases;
  const sources = unitColumns.map((name) => strings(row[name])).find((list) => list.length > 0);
  if (sources) return { kind: 'unit', sources, setup };
  const inAnswer = casesIn({ 'the answer': answer }, row);
  if (inAnswer) return inAnswer;
  const asserts = strings(answer);
  if (asserts.some((source) => /^\s*assert\b/m.test(source))) return { kind: 'unit', sources: asserts, setup };
  throw new Error('the row has no tests: give test, test_list, input_output, or inputs and outputs');
}

/** Whether the row is laid out as in LiveCodeBench or APPS, or as verl repackages them. Their graders are lenient. */
export const isBenchmarkRow = (row: Row): boolean =>
  ['input_output', 'public_test_cases', 'private_test_cases', 'reward_model'].some((column) => row[column]);
