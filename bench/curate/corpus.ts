/** Writes a synthetic corpus in which duplicates, near-duplicates and test problems are planted at known rows. */
import { createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { Random } from '../../core/random.ts';

const syllables = 'ba ce di fo gu ha je ki lo mu na pe qui ro su ta ve wi xo yu'.split(' ');
const vocabulary = Array.from({ length: 20_000 }, (_, rank) =>
  [...rank.toString(20)].map((digit) => syllables[Number.parseInt(digit, 20)]).join(''),
);
const instruction = 'Solve the following problem step by step, and give the final answer on the last line.'.split(' ');
export const testProblems = 1000;
export const similarities = [0.7, 0.8, 0.9];

interface Problem {
  words: string[];
  answer: string;
}

/** Draws a word with Zipf frequencies, as in real text. */
const drawWord = (random: Random): string => vocabulary[Math.floor(vocabulary.length ** random.uniform()) - 1]!;
const isNumber = (word: string): boolean => /^\d/.test(word);

function problemAt(set: string, index: number): Problem {
  const random = new Random('corpus', set, index);
  const words = Array.from({ length: random.integer(30, 90) }, (_, i) =>
    i % 12 === 5 ? String(random.integer(2, 999)) : drawWord(random),
  );
  const opening = set === 'train' && index % 2 === 0 ? instruction : [];
  return { words: [...opening, ...words], answer: String(random.integer(1, 2000)) };
}

/** The exact Jaccard similarity of five-word shingles, computed without the hashing that is under test. */
function jaccard(a: string[], b: string[]): number {
  const shingles = (words: string[]) => new Set(words.slice(4).map((_, i) => words.slice(i, i + 5).join(' ')));
  const [first, second] = [shingles(a), shingles(b)];
  const shared = [...first].filter((shingle) => second.has(shingle)).length;
  return shared / (first.size + second.size - shared);
}

/** Replaces, inserts and deletes words for as long as the similarity stays at the target or above. */
function reworded(words: string[], target: number, random: Random): string[] {
  let result = words;
  for (let attempt = 0; attempt < 24; attempt++) {
    // Later attempts append a word, which changes only one shingle and so can get closer to the target.
    const at = attempt < 12 ? random.integer(0, result.length - 1) : result.length;
    if (isNumber(result[at] ?? '')) continue;
    const edits = [[1, drawWord(random)], [0, drawWord(random)], [1]] as [number, ...string[]][];
    const edited = result.toSpliced(at, ...(at === result.length ? edits[1]! : random.pick(edits)));
    if (jaccard(words, edited) >= target) result = edited;
  }
  return result;
}

const disguises: Record<string, (words: string[], random: Random) => string> = {
  verbatim: (words) => words.join(' '),
  restyled: (words) => words.map((word, i) => (i % 7 === 6 ? `${word},\n` : word.toUpperCase())).join('  '),
  wrapped: (words, random) => `Exercise ${random.integer(1, 99)}. ${words.join(' ')} Show your working.`,
  edited: (words, random) => reworded(words, 0.8, random).join(' '),
  shortened: (words) => words.slice(0, Math.ceil(0.8 * words.length)).join(' '),
};

/**
 * The row at an index, whose id will be `KIND:index`. In each hundred, 94 rows are clean. Then come a duplicate, three
 * near-duplicates and a copy with other numbers, all of earlier rows, and last a leaked test problem or another clean
 * row.
 */
function rowAt(
  index: number,
  rows: number,
  measured: Record<string, number[]>,
): { kind: string; text: string; answer: string } {
  const random = new Random('planting', index);
  const position = index % 100;
  if (position < 94) {
    const { words, answer } = problemAt('train', index);
    return { kind: 'clean', text: words.join(' '), answer };
  }
  const hundred = Math.floor(index / 100);
  const { words, answer } = problemAt('train', 100 * random.integer(0, hundred) + random.integer(0, 93));
  if (position === 94) return { kind: 'duplicate', text: words.join(' '), answer };
  if (position < 98) {
    const target = similarities[position - 95]!;
    const edited = reworded(words, target, random);
    measured[target]!.push(jaccard(words, edited));
    return { kind: `near ${target}`, text: edited.join(' '), answer };
  }
  if (position === 98) {
    // The answer stays, so that only the numbers can tell the two apart.
    return {
      kind: 'other numbers',
      text: words.with(words.findIndex(isNumber), String(1000 + hundred)).join(' '),
      answer,
    };
  }
  const every = Math.max(1, Math.floor(rows / 100 / testProblems));
  const isLeak = hundred % every === 0 && hundred / every < testProblems;
  const problem = isLeak ? problemAt('test', hundred / every) : problemAt('train', index);
  const disguise = isLeak ? Object.values(disguises)[(hundred / every) % 5]! : disguises.verbatim!;
  return { kind: isLeak ? 'test problem' : 'clean', text: disguise(problem.words, random), answer: problem.answer };
}

async function writeLines(file: string, count: number, rowOf: (index: number) => unknown): Promise<void> {
  function* chunks(): Iterable<string> {
    for (let start = 0; start < count; start += 1000) {
      const length = Math.min(1000, count - start);
      yield Array.from({ length }, (_, i) => `${JSON.stringify(rowOf(start + i))}\n`).join('');
    }
  }
  await pipeline(chunks(), createWriteStream(file));
}

/** Writes train.jsonl and test.jsonl. Returns how many rows of each kind there are, and the mean planted similarities. */
export async function writeCorpus(
  folder: string,
  rows: number,
): Promise<{ planted: Record<string, number>; meanSimilarity: Record<string, number> }> {
  const planted: Record<string, number> = {};
  const measured = Object.fromEntries(similarities.map((target) => [target, [] as number[]]));
  await writeLines(`${folder}/train.jsonl`, rows, (index) => {
    const { kind, text, answer } = rowAt(index, rows, measured);
    planted[kind] = (planted[kind] ?? 0) + 1;
    return { id: `${kind}:${index}`, question: text, answer };
  });
  await writeLines(`${folder}/test.jsonl`, testProblems, (index) => {
    const { words, answer } = problemAt('test', index);
    return { question: words.join(' '), answer };
  });
  const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;
  return {
    planted,
    meanSimilarity: Object.fromEntries(Object.entries(measured).map(([key, all]) => [key, mean(all)])),
  };
}
