/**
 * Builds the loss masks of a conversation with several trained turns.
 *
 * A turn should be trained in the context in which the model would have written it. Most templates only ever append, so
 * one sequence serves every turn. Others rewrite history: Qwen3's drops the reasoning of earlier turns, and gpt-oss's
 * ends them with a different token. A turn that would be rewritten gets a separate sequence that ends with it.
 */
import type { Segment } from '../../core/text/chat-format.ts';
import type { ModelTokenizer } from '../tokenizers/tokenizer.ts';
import { commonLength, type WrittenTurn } from './turns.ts';

/** Offsets of characters. */
interface Span {
  start: number;
  end: number;
}

export interface MaskedText {
  last: WrittenTurn;
  /** The positions of the earlier trained turns within the last turn's context. */
  spans: Span[];
}

/**
 * Finds a turn in the context of a later one. Undefined if the template has rewritten the turn or anything before it,
 * apart from adding or removing empty thinking blocks.
 */
function spanIn(later: string, { context, text }: WrittenTurn, emptyThinking: RegExp): Span | undefined {
  if (later.startsWith(context + text)) return { start: context.length, end: context.length + text.length };
  const withoutEmptyThinking = (rendered: string): string => rendered.replace(emptyThinking, '');
  const through = withoutEmptyThinking(context + text);
  if (!withoutEmptyThinking(later).startsWith(through)) return undefined;
  // Converts an offset in the text without empty thinking blocks to an offset in `later`.
  const offsetOf = (length: number): number =>
    [...later.matchAll(emptyThinking)].reduce((at, block) => (block.index < at ? at + block[0].length : at), length);
  const start = commonLength(withoutEmptyThinking(context), through);
  return { start: offsetOf(start), end: offsetOf(through.length) };
}

/** The fewest texts that train each turn exactly once, in the order of their last turns. */
export function maskedTexts(turns: readonly WrittenTurn[], emptyThinking: RegExp): MaskedText[] {
  const texts: MaskedText[] = [];
  for (let left = [...turns]; left.length > 0; ) {
    const last = left.pop()!;
    const spans = left.map((turn) => spanIn(last.context, turn, emptyThinking));
    texts.unshift({ last, spans: spans.filter((span) => span !== undefined) });
    left = left.filter((_, i) => !spans[i]);
  }
  return texts;
}

/** Cuts the tokens of `text` at the spans. A token that crosses the start of a span belongs to the span. */
export function segmentsAt(
  text: string,
  tokens: number[],
  spans: readonly Span[],
  tokenizer: ModelTokenizer,
): Segment[] {
  const segments: Segment[] = [];
  // Each span ends in a special token, and no token merges across one. So tokenising can resume from there, instead of
  // starting at the beginning for every span.
  let from = { character: 0, token: 0 };
  let done = 0;
  for (const { start, end } of spans) {
    const count = (offset: number): number =>
      from.token + commonLength(tokenizer.encode(text.slice(from.character, offset)), tokens.slice(from.token));
    const [first, last] = [count(start), count(end)];
    segments.push(
      { tokens: tokens.slice(done, first), trained: false },
      { tokens: tokens.slice(first, last), trained: true },
    );
    from = { character: text.lastIndexOf(tokenizer.decode([tokens[last - 1]!]), end - 1), token: last - 1 };
    done = last;
  }
  return [...segments, { tokens: tokens.slice(done), trained: false }];
}
