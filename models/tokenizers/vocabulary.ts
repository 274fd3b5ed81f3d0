import { join } from 'node:path';
import { readOptionalJson } from '../json-file.ts';
import { noTokenizer } from './tokenizer.ts';

interface TokenizerFile {
  /** A Unigram model lists its pieces with their scores, in the order of their ids. */
  model?: { vocab?: Record<string, number> | [string, number][] };
  added_tokens?: { id: number; content: string }[];
}

/** The text of each token, by id. */
async function spellings(folder: string): Promise<(string | undefined)[]> {
  const file: TokenizerFile | undefined = await readOptionalJson(join(folder, 'tokenizer.json'));
  if (!file) throw noTokenizer(folder);
  const { vocab = {} } = file.model ?? {};
  const byId = Array.isArray(vocab) ? vocab.map(([piece]) => piece) : [];
  if (!Array.isArray(vocab)) for (const [piece, id] of Object.entries(vocab)) byId[id] = piece;
  for (const { id, content } of file.added_tokens ?? []) byId[id] = content;
  return byId;
}

/**
 * Describes the first token id that differs between two model folders. Undefined if their vocabularies are the same.
 */
export async function vocabularyDifference(one: string, other: string): Promise<string | undefined> {
  if (one === other) return undefined;
  const [ours, theirs] = [await spellings(one), await spellings(other)];
  const show = (piece?: string): string => (piece === undefined ? 'missing' : JSON.stringify(piece));
  for (let id = 0; id < Math.max(ours.length, theirs.length); id++) {
    if (ours[id] !== theirs[id]) return `token ${id} is ${show(ours[id])} in one and ${show(theirs[id])} in the other`;
  }
  return undefined;
}
