import type { Task } from '../../core/text/task.ts';
import { HashTable, hashText } from '../hashing.ts';
import { comparableAnswer } from './identity.ts';
import { overlap, sortedSet } from './minhash.ts';
import { figuresAgree, hashRun, isFigure, runsOf, type Tokens, tokenise } from './tokens.ts';

/** A shingle is boilerplate only if it is in this many sampled tasks, and in one of every `TASKS_PER_TEMPLATE_USE`. */
const MIN_TEMPLATE_USES = 8;
const TASKS_PER_TEMPLATE_USE = 500;
/** Where tasks have no answers to tell them apart, a shingle must be in this many. */
const MIN_UNANSWERED_USES = 16;

const shingleLength = 5;

export const answerHash = (task: Task): number => hashText(comparableAnswer(task)) >>> 0;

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
export function packOutline(task: Task, template: Template): number[] {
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
 * figures.
 */
export interface Outline {
  answer: number;
  words: number;
  distinctive: Uint32Array;
  common: Uint32Array;
  figures: Uint32Array;
}

export function unpackOutline(packed: Uint32Array): Outline {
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
