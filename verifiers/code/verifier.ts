/** What `python` and `javascript` share: choosing the code and the tests, running them, and making a verdict. */
import { z } from 'zod';
import { messageOf } from '../../core/errors.ts';
import type { Verdict, VerifierInput } from '../../core/interfaces/verifier.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { errorVerdict, type PreparedVerifier } from '../grade.ts';
import type { Runtime } from '../sandbox/runtimes.ts';
import type { Limits } from '../sandbox/sandbox.ts';
import { probe } from '../sandbox/status.ts';
import { extractCode } from './fences.ts';
import type { Outcome } from './outcome.ts';
import { runStdioCases } from './stdio.ts';
import { type Call, isBenchmarkRow, type Tests, testsOf, textOf } from './tests.ts';
import { runUnitTests } from './unit.ts';

export interface Language {
  name: string;
  /** What may follow the opening fence of a block in this language. */
  tags: string[];
  runtime: Runtime;
  /** A program that prints something. */
  hello: string;
  /** The program that is both sides of a unit test. */
  harness: string;
  /** Matches a top-level definition. Its first group is the name. */
  definition: RegExp;
  /** Matches a program that reads its input. */
  readsInput: RegExp;
  /** The part of an unfinished program that runs without the function that it leaves open. */
  preamble(stub: string): string;
  /** The ways in which `body` may finish `stub`. */
  completions(stub: string, body: string): string[];
  /** A test that the function under test gives this result. */
  callTest(call: Call, tolerance: number): string;
  /** The program, with the imports that LiveCodeBench and APPS make for it. */
  withImpliedImports?(program: string): string;
  /** Whether the harness can hold each call to a time limit. */
  timesEachCall?: boolean;
}

const options = z.strictObject({
  partial: z.boolean().default(false).describe('Reward the share of tests passed'),
  cpuSeconds: z.int().min(1).max(600).default(4).describe('For all unit tests together, or for each case'),
  memoryMb: z.int().min(64).max(16_384).default(1024),
  outputMb: z.int().min(1).max(256).default(16),
  tolerance: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .default(1e-6)
    .describe('For decimal numbers that a case prints or returns'),
});
export type CodeOptions = z.infer<typeof options>;

/** The CPU limit for all of a row's calls together: at most `times` the limit of one call, and at most `seconds`. */
const ALL_CALLS = { times: 10, seconds: 200 };

/** Raises the sandbox's limits with the number and size of the test cases, which are not the solution's fault. */
function limitsOfCalls(sources: string[], limits: Limits, callSeconds: number | undefined): Limits {
  const allSeconds = Math.min((callSeconds ?? 0) * Math.min(sources.length, ALL_CALLS.times), ALL_CALLS.seconds);
  const megabytes = sources.reduce((sum, source) => sum + source.length, 0) / 2 ** 20;
  return {
    ...limits,
    cpuSeconds: Math.max(limits.cpuSeconds, allSeconds),
    // Traffic between the sandboxes counts as output. Encoding enlarges the arguments, and a call that changes them
    // sends them back.
    outputMb: limits.outputMb + Math.floor(8 * megabytes),
  };
}

function runTests(language: Language, tests: Tests, input: VerifierInput<CodeOptions>): Promise<Outcome> | undefined {
  const { response, row, options } = input;
  if (tests.kind === 'stdio') {
    const code = extractCode(response, language.tags, (block) => language.readsInput.test(block));
    if (!code.trim()) return undefined;
    const lenient = isBenchmarkRow(row);
    const program = (lenient && language.withImpliedImports?.(code)) || code;
    return runStdioCases(language.runtime, program, tests.cases, { ...options, lenient });
  }
  const defined = (code: string): string[] => [...code.matchAll(language.definition)].map((match) => match[1]!);
  const sources =
    tests.kind === 'unit' ? tests.sources : tests.calls.map((call) => language.callTest(call, options.tolerance));
  const setup = tests.kind === 'unit' ? tests.setup : '';
  const given = textOf(row, 'starter_code', 'complete_prompt', 'prompt', 'declaration');
  // A prompt in prose, even one that shows code in a fence, is nothing that a response could continue.
  const stub = defined(given).length > 0 && !/^```/m.test(given) ? given : '';
  const entry = tests.kind === 'calls' ? tests.name : textOf(row, 'entry_point') || (defined(stub).at(-1) ?? '');

  const wanted = new Set((entry || sources.join('\n')).match(/[\w$]+/g)).add('Solution');
  const solves = (code: string): boolean => defined(code).some((name) => wanted.has(name));
  const code = extractCode(response, language.tags, solves);
  if (!code.trim()) return undefined;

  const preamble = language.preamble(stub);
  const solution =
    stub && !solves(code)
      ? { preamble: '', variants: language.completions(stub, code) }
      : { preamble, variants: [code] };
  const reference = textOf(row, 'code', 'solution');
  const judge = { preamble, setup, sources, entry, reference, partial: options.partial };
  const impliesImports = tests.kind === 'calls' || /\bSolution\b/.test(stub + entry);
  const callSeconds = tests.kind === 'calls' && language.timesEachCall ? options.cpuSeconds : undefined;
  const limits = tests.kind === 'calls' ? limitsOfCalls(sources, options, callSeconds) : options;
  const job = { solution: { ...solution, impliesImports, callSeconds }, judge };
  return runUnitTests(language.runtime, language.harness, job, limits);
}

function verdictOf({ passed, total, failure, error, timed }: Outcome, partial: boolean): Verdict {
  if (error) return { ...errorVerdict(error), ...(timed && { timed }) };
  if (passed === total) return { verdict: 'correct', reward: 1 };
  return { verdict: 'wrong', reward: partial ? passed / total : 0, reason: failure };
}

export function codeVerifier(language: Language): PreparedVerifier<CodeOptions> {
  return {
    name: language.name,
    summary: `Runs ${language.name} code in the sandbox against the row's unit tests or stdin/stdout cases`,
    options,
    // The sandbox has its own limits, and a row may hold hundreds of cases.
    timeLimit: 900,
    prepare: async (limits) => void (await probe(language.runtime, language.hello, limits)),
    async verify(input) {
      let tests: Tests;
      try {
        tests = testsOf(input.row, input.answer);
      } catch (error) {
        return errorVerdict(messageOf(error));
      }
      const outcome = await runTests(language, tests, input);
      return verdictOf(outcome ?? { passed: 0, total: 1, failure: 'no code found' }, input.options.partial);
    },
  };
}
