import type { Drop, Pool } from './pool.ts';
import type { Services } from './services.ts';
import type { StepOptions } from './settings.ts';

/** About how many responses are sampled and saved at a time. */
const responsesPerBatch = 128;

interface Tally {
  correct: number;
  /** Responses with a verdict: a failed check is not a wrong answer. */
  graded: number;
}

function dropFor({ correct, graded }: Tally, { min, max }: StepOptions<'difficulty'>): Drop | undefined {
  if (graded === 0) return { reason: 'unverifiable', detail: 'the verifier failed on every response' };
  const rate = correct / graded;
  const detail = `${correct} of ${graded} responses are correct`;
  if (min === undefined ? rate === 0 : rate < min) return { reason: 'too-hard', detail };
  if (max === undefined ? rate === 1 : rate > max) return { reason: 'too-easy', detail };
  return undefined;
}

/** Keeps the tasks that the current model solves only sometimes. The others would give zero-variance groups in RL. */
export async function dropByDifficulty(
  pool: Pool,
  services: Services,
  options: StepOptions<'difficulty'>,
): Promise<void> {
  const { samples, maxTokens, temperature } = options;
  const tallies = await pool.map('tallies', Math.ceil(responsesPerBatch / samples), async (tasks, dataset) => {
    return (await services.solve(dataset, tasks, { samples, maxTokens, temperature })).map((verdicts): Tally => {
      const graded = verdicts.filter(({ verdict }) => verdict !== 'error');
      return { correct: graded.filter(({ verdict }) => verdict === 'correct').length, graded: graded.length };
    });
  });
  await pool.sift((_, index) => dropFor(tallies.get(index)!, options));
}
