type Row = Record<string, unknown>;

export interface StdioCase {
  input: string;
  output: string;
}

/** Arguments and result as JSON text, so that whole numbers of any size reach Python intact where the row allows. */
export interface Call {
  args: string;
  result: string;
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

const isRecord = (value: unknown): value is Row => typeof value === 'object' && value !== null && !Array.isArray(value);

/** CSV and Parquet files hold lists as JSON text. */
function decoded(value: unknown): unknown {
  if (typeof value !== 'string' || !/^\s*[[{]/.test(value)) return value;
  try {
    return JSON.parse(value);
  } catch {
    return value;
  }
}

function strings(column: unknown): string[] {
  const list = [decoded(column)].flat();
  return list.every((each) => typeof each === 'string') ? list.filter((each) => each.trim()) : [];
}

/** The first of these columns that holds text. */
export function textOf(row: Row, ...columns: string[]): string {
  return columns.map((name) => row[name]).find((value): value is string => typeof value === 'string' && !!value) ?? '';
}

function pairs(column: unknown): [input: unknown, output: unknown][] {
  const value = decoded(column);
  if (Array.isArray(value)) {
    return value.filter(isRecord).map((each) => {
      const output = ['output', 'expected_output', 'expected', 'stdout'].find((name) => name in each);
      if (!output) throw new Error('a test case has no output');
      return [each.input ?? each.stdin ?? '', each[output]];
    });
  }
  if (!isRecord(value)) return [];
  if (Array.isArray(value.test_cases)) return pairs(value.test_cases);
  const inputs = decoded(value.inputs ?? value.input);
  const outputs = decoded(value.outputs ?? value.output);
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
function callOf([input, output]: [unknown, unknown]): Call {
  if (typeof input === 'string') return { args: `[${input.trim().split('\n').join(',')}]`, result: String(output) };
  return { args: JSON.stringify(input), result: JSON.stringify(output) };
}

const lines = (value: unknown): string => (Array.isArray(value) ? value.join('\n') : String(value));

function casesIn(holders: unknown[], named: string): Tests | undefined {
  const all = holders.flatMap(pairs);
  if (all.length === 0) return undefined;
  const name = named || holders.map(functionName).find(Boolean);
  if (name) return { kind: 'calls', name, calls: all.map(callOf) };
  return { kind: 'stdio', cases: all.map(([input, output]) => ({ input: lines(input), output: lines(output) })) };
}

/** The tests of a row, in whichever of the common layouts it has them. verl's layout keeps them in the answer. */
export function testsOf(row: Row, answer: string): Tests {
  const named = functionName(row) || functionName(row.metadata);
  const setup = [...strings(row.test_imports), ...strings(row.test_setup_code)].join('\n');
  const cases = casesIn([{ inputs: row.inputs, outputs: row.outputs }, ...caseColumns.map((name) => row[name])], named);
  if (cases) return cases;
  const sources = unitColumns.map((name) => strings(row[name])).find((list) => list.length > 0);
  if (sources) return { kind: 'unit', sources, setup };
  const inAnswer = casesIn([answer], named);
  if (inAnswer) return inAnswer;
  const asserts = strings(answer);
  if (asserts.some((source) => /^\s*assert\b/m.test(source))) return { kind: 'unit', sources: asserts, setup };
  throw new Error('the row has no tests: give test, test_list, input_output, or inputs and outputs');
}
