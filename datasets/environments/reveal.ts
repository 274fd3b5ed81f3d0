/** Write, test, revise. The policy's turns alternate between code and tests of it, and each has a reward of its own. */
import { z } from 'zod';
import type { Environment, Reply, ReplyInput } from '../../core/interfaces/environment.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { splitThinking } from '../../core/text/thinking.ts';
import { assistantTurns, type Turn } from '../../core/text/transcript.ts';
import type { Row } from '../row.ts';
import { listFunction } from './list-functions.ts';

const ASK_FOR_TESTS = 'Now test your code: write assert statements, one on each line.';
const ASK_FOR_CODE = 'Write the code again, corrected if it needs that.';
/** What a solution needs from its row in order to run. The row's own tests are not among them. */
const RUNNING_COLUMNS = ['prompt', 'starter_code', 'entry_point', 'test_imports', 'test_setup_code'];
const REFERENCE_COLUMNS = ['canonical_solution', 'code', 'solution'];

const options = z.strictObject({
  maxTests: z.int().min(1).max(32).default(4).describe("How many of a turn's assert lines are run"),
  codeReward: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .default(1)
    .describe("Multiplies a code turn's gain on the hidden tests"),
  testReward: z.number().min(0).max(LIMITS.coefficient).default(1).describe("Multiplies a test turn's reward"),
});
type Input = ReplyInput<z.infer<typeof options>>;

/** A turn that calls a tool is neither code nor tests. */
const written = (turns: Turn[]): Turn[] => assistantTurns(turns.filter((_, i) => turns[i + 1]?.role !== 'tool'));
const codeTurns = (turns: Turn[]): string[] =>
  written(turns).flatMap(({ content }, i) => (i % 2 === 0 ? [content] : []));
const passes = ({ verdict }: Verdict): boolean => verdict === 'correct';

async function onHiddenTests(code: string, { verify }: Input): Promise<Verdict> {
  const verdict = await verify(code);
  if (verdict.verdict === 'error') throw new Error(verdict.reason);
  return verdict;
}

async function afterCode(input: Input): Promise<Reply> {
  const [now, before] = await Promise.all(
    codeTurns(input.turns)
      .slice(-2)
      .reverse()
      .map((code) => onHiddenTests(code, input)),
  );
  return { observation: ASK_FOR_TESTS, reward: input.options.codeReward * (now!.reward - (before?.reward ?? 0)) };
}

interface Trial {
  test: string;
  verdict: Verdict;
  /** The row's reference solution passes it, or there is none. */
  isSound: boolean;
}

/** Undefined for a test that does not compile, or that never calls the code. */
async function tried(test: string, code: string, { row, verify }: Input): Promise<Trial | undefined> {
  const own: Row = { ...Object.fromEntries(RUNNING_COLUMNS.map((name) => [name, row[name]])), test_list: [test] };
  const reference = REFERENCE_COLUMNS.map((name) => row[name]).find((value) => typeof value === 'string');
  const [verdict, known] = await Promise.all([verify(code, own), reference ? verify(reference, own) : undefined]);
  return verdict.verdict === 'error' ? undefined : { test, verdict, isSound: !known || passes(known) };
}

/** The policy is shown only how its own tests went. The hidden ones decide rewards, and never when to stop. */
async function afterTests(input: Input): Promise<Reply> {
  const { maxTests, testReward } = input.options;
  const lines = splitThinking(input.turns.at(-1)!.content).reply.match(/(?<=^[ \t`]*)assert\b.*/gm) ?? [];
  const tests = [...new Set(lines.map((line) => line.replace(/[`\s]+$/, '')))].slice(0, maxTests);
  const code = codeTurns(input.turns).at(-1)!;
  const trials = (await Promise.all(tests.map((test) => tried(test, code, input)))).flatMap((trial) => trial ?? []);
  if (trials.length === 0) return { observation: `No assert statement tested the code. ${ASK_FOR_CODE}`, reward: 0 };
  const failures = trials.flatMap(({ test, verdict }) => (passes(verdict) ? [] : `${test}\n  ${verdict.reason}`));
  const isTold = passes(await onHiddenTests(code, input)) === (failures.length === 0);
  const reward = isTold ? (testReward * trials.filter(({ isSound }) => isSound).length) / tests.length : 0;
  if (failures.length === 0) return { reward };
  const heading = `${failures.length} of ${trials.length} tests failed:`;
  return { reward, observation: [heading, ...failures, ASK_FOR_CODE].join('\n') };
}

export const reveal: Environment<z.infer<typeof options>> = {
  name: 'reveal',
  summary: 'Write code, test it and revise it, with a reward for each turn (difficulty 0 to 3)',
  source: {
    paper: 'ReVeal',
    basis: 'abstract',
    notes:
      "The turn rewards are ours. They are compared within the group, with no critic. A test is one line's assert.",
  },
  options,
  verifier: 'python',
  maxTurns: 5,
  generate({ random, difficulty }) {
    const { prompt, code, shownTests, hiddenTests } = listFunction(random, difficulty);
    const trace: Turn[] = [
      { role: 'assistant', content: `\`\`\`python\n${code}\n\`\`\`` },
      { role: 'user', content: ASK_FOR_TESTS },
      { role: 'assistant', content: shownTests.join('\n') },
    ];
    return { prompt, answer: '', trace, data: { code, test_list: hiddenTests } };
  },
  async reply(input) {
    if (input.turns.at(-1)!.role === 'tool') return {};
    return written(input.turns).length % 2 === 1 ? afterCode(input) : afterTests(input);
  },
  graded: (turns) => codeTurns(turns).at(-1) ?? '',
};
