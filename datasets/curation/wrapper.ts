import type { Tokens } from './tokens.ts';

/** A wrapper must be shared by this share of a set's prompts, and by at least `MIN_WRAPPED_PROMPTS`. */
const WRAPPER_SHARE = 0.6;
const MIN_WRAPPED_PROMPTS = 3;

/** The words that most prompts of a set start and end with, such as an instruction to think step by step. */
export interface Wrapper {
  opening: Tokens;
  closing: Tokens;
}

export interface Prompt {
  tokens: Tokens;
  answer: string;
}

/** The longest run that most of the prompts start with (direction 1) or end with (-1). */
function commonEdge(prompts: Prompt[], direction: 1 | -1): Tokens {
  const quorum = Math.max(MIN_WRAPPED_PROMPTS, WRAPPER_SHARE * prompts.length);
  const edge: Tokens = [];
  for (let sharing = prompts; ; ) {
    const position = direction === 1 ? edge.length : -1 - edge.length;
    const counts = new Map<number | undefined, number>();
    for (const { tokens } of sharing) counts.set(tokens.at(position), (counts.get(tokens.at(position)) ?? 0) + 1);
    const token = [...counts].find(([, count]) => count >= quorum)?.[0];
    sharing = sharing.filter(({ tokens }) => tokens.at(position) === token);
    // Prompts that all have one answer may be copies of one problem, whose text is no wrapper.
    const isOneProblem = sharing.every(({ answer }) => answer !== '' && answer === sharing[0]!.answer);
    if (token === undefined || isOneProblem) return direction === 1 ? edge : edge.reverse();
    edge.push(token);
  }
}

export function wrapperOf(prompts: Prompt[]): Wrapper {
  return { opening: commonEdge(prompts, 1), closing: commonEdge(prompts, -1) };
}

export function occursAt(tokens: Tokens, part: Tokens, start: number): boolean {
  return start >= 0 && start + part.length <= tokens.length && part.every((token, i) => tokens[start + i] === token);
}

/** A prompt without the longest opening and closing that it has. One that is all wrapper stays whole. */
export function unwrapped(tokens: Tokens, wrappers: Wrapper[]): Tokens {
  let [start, end] = [0, tokens.length];
  for (const { opening, closing } of wrappers) {
    if (occursAt(tokens, opening, 0)) start = Math.max(start, opening.length);
    if (occursAt(tokens, closing, tokens.length - closing.length)) end = Math.min(end, tokens.length - closing.length);
  }
  return start < end ? tokens.slice(start, end) : tokens;
}
