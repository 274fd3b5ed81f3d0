import { lazily, type Pool } from './pool.ts';
import type { Services } from './services.ts';
import type { StepOptions } from './settings.ts';
import { TestIndex } from './test-index.ts';

/** How many training tasks are read to learn which phrases are boilerplate. */
const TEMPLATE_SAMPLE_SIZE = 20_000;

/** Drops the tasks that repeat a problem of the test sets, whole or for the most part. */
export async function decontaminate(
  pool: Pool,
  services: Services,
  testSets: string[],
  options: StepOptions<'decontaminate'>,
): Promise<void> {
  const sample = pool.sample(TEMPLATE_SAMPLE_SIZE);
  const index = lazily(() => {
    const onBadRow = ({ place, reason }: { place: string; reason: string }): void =>
      services.warn(`${place} is not looked for in the training data: ${reason}`);
    return TestIndex.build(new Map(testSets.map((name) => [name, services.tasks(name, onBadRow)])), sample(), options);
  });
  await pool.sift(async (task) => {
    const detail = (await index()).match(task);
    return detail === undefined ? undefined : { reason: 'contaminated', detail };
  });
}
