/** The `near-duplicates` step. Prompts are compared as sets of shingles, which are hashes of five consecutive words. */
import type { Task } from '../../core/text/task.ts';
import { HashTable, hashText } from '../hashing.ts';
import { comparableAnswer } from './identity.ts';
import { bandCount, bandKeys, overlap, sortedSet } from './minhash.ts';
import { type Index, lazily, type Pool } from './pool.ts';
import type { StepOptions } from './settings.ts';
import { figuresAgree, hashRun, isFigure, runsOf, type Tokens, tokenise } from './tokens.ts';

/** A shingle is boilerplate only if it is in this many sampled tasks, and in one of every `TASKS_PER_TEMPLATE_USE`. */
const MIN_TEMPLATE_USES = 8;
const TASKS_PER_TEMPLATE_USE = 500;
/** For tasks without answers, a shingle must be in this many before it can count as boilerplate. */
const MIN_UNANSWERED_USES = 16;

const shingleLength = 5;

const answerHash = (task: Task): number => hashText(comparableAnswer(task)) >>> 0;

function shinglesOf(tokens: Tokens): Uint32Array {
  return tokens.length < shingleLength ? Uint32Array.of(hashRun(tokens)) : sortedSet(runsOf(tokens, shingleLength));
}

/**
 * A dataset's boilerplate: the shingles that many different problems share, such as those of an instruction. Many
 * copies of one problem must not count, so a shingle has to occur with more than one answer, or in tasks that have
 * none.
 */
export class Template {
  readonly #shingles = new HashTable();

  static async learn(sample: AsyncIterable<Task>): Promise<Template> {
    const [counts, answers] = [new HashTable(), new HashTable()];
    const varied = new Set<number>();
    let size = 0;
    for await (const task of sample) {
      size++;
      const answer = answerHash(task);
      const isAnswered = comparableAnswer(task) !== '';
      for (const shingle of shinglesOf(tokenise(task.prompt))) {
        const count = counts.count(shingle);
        if (count === 1) answers.set(shingle, answer);
        else if (isAnswered ? answers.get(shingle) !== answer : count >= MIN_UNANSWERED_USES) varied.add(shingle);
      }
    }
    const template = new Template();
    for (const shingle of varied)
      if (counts.get(shingle)! >= Math.max(MIN_TEMPLATE_USES, size / TASKS_PER_TEMPLATE_USE))
        template.#shingles.set(shingle, 1);
    return template;
  }

  /** A prompt's shingles, split into those that are distinctive and those that are boilerplate. */
  split(tokens: Tokens): { distinctive: Uint32Array; common: Uint32Array } {
    const all = shinglesOf(tokens);
    const common = [];
    let size = 0;
    for (let i = 0; i < all.length; i++) {
      if (this.#shingles.get(all[i]!) === undefined) all[size++] = all[i]!;
      else common.push(all[i]!);
    }
    return { distinctive: all.subarray(0, size), common: Uint32Array.from(common) };
  }
}

/**
 * A task's `Outline` as one list of numbers. The first four are two hashes and the lengths of the two sets of shingles.
 */
function packOutline(task: Task, template: Template): number[] {
  const tokens = tokenise(task.prompt);
  const { distinctive, common } = template.split(tokens);
  const words = hashRun(tokens.filter((token) => !isFigure(token)));
  return [
    answerHash(task),
    words,
    distinctive.length,
    common.length,
    ...distinctive,
    ...common,
    ...tokens.filter(isFigure),
  ];
}

/**
 * All that `similarity` needs of a task. `answer` is a hash of its answer, and `words` of its prompt without the
 * figures, which are its numbers and operators.
 */
export interface Outline {
  answer: number;
  words: number;
  distinctive: Uint32Array;
  common: Uint32Array;
  figures: Uint32Array;
}

function unpackOutline(packed: Uint32Array): Outline {
  const [distinctiveEnd, commonEnd] = [4 + packed[2]!, 4 + packed[2]! + packed[3]!];
  return {
    answer: packed[0]!,
    words: packed[1]!,
    distinctive: packed.subarray(4, distinctiveEnd),
    common: packed.subarray(distinctiveEnd, commonEnd),
    figures: packed.subarray(commonEnd),
  };
}

/** Jaccard similarity, with the template or without it, whichever is lower. Zero if the answers or figures differ. */
export function similarity(a: Outline, b: Outline): number {
  if (a.answer !== b.answer || !figuresAgree(a.figures, b.figures)) return 0;
  // The same words with more figures, as in "Add 1, 2" and "Add 1, 2, 3", are another problem.
  if (a.words === b.words && a.figures.length !== b.figures.length) return 0;
  const [distinctive, common] = [overlap(a.distinctive, b.distinctive), overlap(a.common, b.common)];
  const distinctiveUnion = a.distinctive.length + b.distinctive.length - distinctive;
  const commonUnion = a.common.length + b.common.length - common;
  return Math.min(distinctive / distinctiveUnion, (distinctive + common) / (distinctiveUnion + commonUnion));
}

/** How many tasks are read to learn which shingles are boilerplate. */
const TEMPLATE_SAMPLE_SIZE = 20_000;
/** Within a band, a task is compared with only the latest few that share its key, so that time stays linear. */
const comparisonsPerBand = 8;

/** MinHash LSH. Returns a function from a task to the earlier tasks that have the same key in one of the bands. */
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
