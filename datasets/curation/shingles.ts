import type { Task } from '../../core/text/task.ts';
import { HashTable, hashText } from '../hashing.ts';
import { comparableAnswer } from './identity.ts';
import { overlap, sortedSet } from './minhash.ts';
import { figuresAgree, hashRun, isFigure, runsOf, type Tokens, tokenise } from './tokens.ts';

const shingleLength = 5;

export const answerHash = (task: Task): number => hashText(comparableAnswer(task)) >>> 0;

function shinglesOf(tokens: Tokens): Uint32Array {
  return tokens.length < shingleLength ? Uint32Array.of(hashRun(tokens)) : sortedSet(runsOf(tokens, shingleLength));
}

/**
 * The runs of words that many different problems share. Many copies of one problem do not make a template, so a run
 * counts only if it comes with more than one answer, or with none.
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
        else if (isAnswered ? answers.get(shingle) !== answer : count >= 16) varied.add(shingle);
      }
    }
    const template = new Template();
    for (const shingle of varied)
      if (counts.get(shingle)! >= Math.max(8, size / 500)) template.#shingles.set(shingle, 1);
    return template;
  }

  /** The shingles of a prompt that are its own, and those that are the template's. */
  split(tokens: Tokens): { own: Uint32Array; common: Uint32Array } {
    const all = shinglesOf(tokens);
    const common = [];
    let size = 0;
    for (let i = 0; i < all.length; i++) {
      if (this.#shingles.get(all[i]!) === undefined) all[size++] = all[i]!;
      else common.push(all[i]!);
    }
    return { own: all.subarray(0, size), common: Uint32Array.from(common) };
  }
}

/** All that the exact comparison needs of a task, as one list of numbers. */
export function packOutline(task: Task, template: Template): number[] {
  const tokens = tokenise(task.prompt);
  const { own, common } = template.split(tokens);
  const words = hashRun(tokens.filter((token) => !isFigure(token)));
  return [answerHash(task), words, own.length, common.length, ...own, ...common, ...tokens.filter(isFigure)];
}

export interface Outline {
  answer: number;
  words: number;
  own: Uint32Array;
  common: Uint32Array;
  figures: Uint32Array;
}

export function unpackOutline(packed: Uint32Array): Outline {
  const [ownEnd, commonEnd] = [4 + packed[2]!, 4 + packed[2]! + packed[3]!];
  return {
    answer: packed[0]!,
    words: packed[1]!,
    own: packed.subarray(4, ownEnd),
    common: packed.subarray(ownEnd, commonEnd),
    figures: packed.subarray(commonEnd),
  };
}

/** Jaccard similarity, with the template or without it, whichever is lower. Zero if the answers or figures differ. */
export function similarity(a: Outline, b: Outline): number {
  if (a.answer !== b.answer || !figuresAgree(a.figures, b.figures)) return 0;
  if (a.words === b.words && a.figures.length !== b.figures.length) return 0;
  const [own, common] = [overlap(a.own, b.own), overlap(a.common, b.common)];
  const ownUnion = a.own.length + b.own.length - own;
  const commonUnion = a.common.length + b.common.length - common;
  return Math.min(own / ownUnion, (own + common) / (ownUnion + commonUnion));
}
