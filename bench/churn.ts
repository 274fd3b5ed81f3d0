/** One recipe on S3 with 1, 2 and 4 workers, and with workers that are killed and added at random. */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { Random } from '../core/random.ts';
import { mean } from '../core/statistics.ts';
import { collectGarbage } from '../store/log/gc.ts';
import { readJournal } from '../store/log/run-view.ts';
import { startSeaweed } from '../test/support/seaweed.ts';
import { type Essence, essenceOf } from './chaos/essence.ts';
import { type Fleet, withFleet } from './chaos/fleet.ts';
import { signalAll } from './chaos/processes.ts';
import { spreadRecipe } from './fleet/recipe.ts';

const MAX_WORKERS = 4;

interface Trial {
  essence: Essence;
  kills: number;
  interruptions: number;
  /** The share of the rl stage's decode batches that samplers produced. */
  samplerShare: number;
  /** Files of the trainer's and samplers' mailbox (`slots/` in the store) that gc left behind. */
  mailboxFilesLeft: number;
}

/** Every few seconds it kills a worker, and changes how many there should be. Returns how many it killed. */
async function churn(fleet: Fleet, random: Random, ended: Promise<unknown>): Promise<number> {
  const over = ended.then(
    () => true,
    () => true,
  );
  let kills = 0;
  for (; !(await Promise.race([over, sleep(3000 + 6000 * random.uniform(), false)])); kills++) {
    const victims = random.shuffled(fleet.computeWorkers()).slice(0, 1);
    signalAll(victims, random.uniform() < 0.5 ? 'SIGKILL' : 'SIGTERM');
    fleet.resize(random.integer(2, MAX_WORKERS));
  }
  return kills;
}

function trial(location: string, workers: number, steps: number, random?: Random): Promise<Trial> {
  return withFleet({ workers, store: location }, async ({ fleet, temper, store }) => {
    const ended = (await temper.start(spreadRecipe(steps), { id: 'spread' })).result();
    const kills = random ? await churn(fleet, random, ended) : 0;
    const { stages } = await ended;
    const journal = await readJournal(store, { run: 'spread', stage: 'ahead' });
    await collectGarbage(store);
    return {
      essence: await essenceOf(store, 'spread'),
      kills,
      interruptions: stages.reduce((total, stage) => total + stage.interruptions, 0),
      samplerShare: mean(journal.steps.map(({ metrics }) => metrics.samplerShare ?? 0)),
      mailboxFilesLeft: (await store.list('runs/')).filter(({ key }) => key.includes('/slots/')).length,
    };
  });
}

/** `--steps N` of rl (default 150), and `--seed N` for the kills. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { steps: { type: 'string', default: '150' }, seed: { type: 'string', default: '1' } } as const;
  const { steps, seed } = parseArgs({ args, options }).values;
  const s3 = await startSeaweed();
  Object.assign(process.env, s3.env);
  const trials: Record<string, Trial> = {};
  try {
    for (const workers of [1, 2, MAX_WORKERS])
      trials[workers] = await trial(`${s3.url}/${workers}`, workers, Number(steps));
    trials.churning = await trial(`${s3.url}/churning`, 3, Number(steps), new Random(Number(seed), 'churn'));
  } finally {
    await s3.stop();
  }
  const figures = Object.entries(trials).map(([workers, { essence, ...counts }]) => {
    return { workers, same: isDeepStrictEqual(essence, trials[1]!.essence), sha256: essence.weights.merge!, ...counts };
  });
  console.error(
    table([
      [
        'workers',
        'final weights',
        'all the same',
        'kills',
        'stage interruptions',
        'batches by samplers',
        'mailbox files left',
      ],
      ...figures.map(({ workers, sha256, same, kills, interruptions, samplerShare, mailboxFilesLeft }) =>
        [
          workers,
          sha256.slice(0, 12),
          same,
          kills,
          interruptions,
          `${Math.round(samplerShare * 100)}%`,
          mailboxFilesLeft,
        ].map(String),
      ),
    ]),
  );
  const wasTested = trials.churning!.kills > 0 && trials.churning!.samplerShare > 0;
  if (!wasTested || figures.some(({ same, mailboxFilesLeft }) => !same || mailboxFilesLeft > 0)) process.exitCode = 1;
  return { trials: figures };
}
