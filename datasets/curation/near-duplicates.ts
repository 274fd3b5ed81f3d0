/** The `near-duplicates` step. Prompts are compared as sets of shingles, which are hashes of five consecutive words. */
import { HashTable } from '../hashing.ts';
import { bandCount, bandKeys } from './minhash.ts';
import { type Index, lazily, type Pool } from './pool.ts';
import type { StepOptions } from './settings.ts';
import { answerHash, packOutline, similarity, Template, unpackOutline } from './shingles.ts';
import { tokenise } from './tokens.ts';

/** How many tasks are read to learn which shingles are boilerplate. */
const TEMPLATE_SAMPLE_SIZE = 20_000;
/** Within a band, a task is compared with only the latest few that share its key, so that time stays linear. */
const comparisonsPerBand = 8;

/** Gives, for each task, the earlier tasks that share one of its bands. */
async function findCandidates(
  pool: Pool,
  template: () => Promise<Template>,
  bands: number,
): Promise<(index: Index) => Index[]> {
  // One array for each band. It first holds each task's key. It is then rewritten in place as a linked list: each entry
  // becomes 1 + the index of the previous task with the same key, or 0 if there is none.
  const links = Array.from({ length: bands }, () => new Uint32Array(pool.size));
  const keyed: Index[] = [];
  await pool.measure(
    'bands',
    async () => {
      const learnt = await template();
      return (task) => {
        const { distinctive } = learnt.split(tokenise(task.prompt));
        return distinctive.length > 0 ? bandKeys(distinctive, bands, answerHash(task)) : [];
      };
    },
    (index, keys) => {
      if (keys.length > 0) keyed.push(index);
      for (let band = 0; band < keys.length; band++) links[band]![index] = keys[band]!;
    },
  );
  for (const link of links) {
    const latest = new HashTable();
    for (const index of keyed) {
      const key = link[index]!;
      link[index] = latest.get(key) ?? 0;
      latest.set(key, index + 1);
    }
  }
  return (index) => {
    const earlier: Index[] = [];
    for (const link of links) {
      for (let at = link[index]!, seen = 0; at > 0 && seen < comparisonsPerBand; at = link[at - 1]!, seen++) {
        if (!earlier.includes(at - 1)) earlier.push(at - 1);
      }
    }
    return earlier;
  };
}

/**
 * Keeps the first of the tasks that are the same problem in nearly the same words. MinHash proposes pairs, and their
 * exact similarity decides.
 */
export async function dropNearDuplicates(pool: Pool, { threshold }: StepOptions<'near-duplicates'>): Promise<void> {
  const sample = pool.sample(TEMPLATE_SAMPLE_SIZE);
  const template = lazily(() => Template.learn(sample()));
  const candidatesOf = await findCandidates(pool, template, bandCount(threshold));
  // For each task, the last task that is compared with it. After that one, its outline can be freed.
  const lastNeededBy = new Int32Array(pool.size).fill(-1);
  for (const index of pool.indices()) {
    for (const earlier of candidatesOf(index)) lastNeededBy[earlier] = lastNeededBy[index] = index;
  }

  const outlines = new Map<Index, Uint32Array>();
  const matches = new Map<Index, { earlier: Index; score: number }>();
  await pool.measure(
    'outlines',
    async () => {
      const learnt = await template();
      return (task) => packOutline(task, learnt);
    },
    (index, packed) => {
      const outline = unpackOutline(packed);
      for (const earlier of candidatesOf(index)) {
        const score = matches.has(index) ? 0 : similarity(outline, unpackOutline(outlines.get(earlier)!));
        if (score >= threshold) matches.set(index, { earlier, score });
        if (lastNeededBy[earlier] === index) outlines.delete(earlier);
      }
      if (lastNeededBy[index]! > index) outlines.set(index, packed.slice());
    },
    (index) => lastNeededBy[index]! >= 0,
  );

  await pool.sift(
    async (_, index) => {
      const { earlier, score } = matches.get(index)!;
      return { reason: 'near-duplicate', detail: `similarity ${score.toFixed(2)} to ${await pool.idOf(earlier)}` };
    },
    (index) => matches.has(index),
  );
}
