/**
 * Hides the gold answer from test-time strategies. They cannot vote on a verdict's `extracted` answer, because a verifier
 * may use the gold answer to extract it, and a plug-in's verifier may put anything there.
 */

import type { Written } from '../../../core/interfaces/strategy.ts';
import { type Verdict, type Verifier, type VerifierSpec, verifierUses } from '../../../core/interfaces/verifier.ts';
import { finalAnswer } from '../../../core/text/extract.ts';
import type { Message, Task } from '../../../core/text/task.ts';
import { splitThinking } from '../../../core/text/thinking.ts';
import { choice } from '../../../verifiers/choice.ts';
import { exact } from '../../../verifiers/exact.ts';
import { math } from '../../../verifiers/math/math.ts';

/** A task with nothing that could give its answer away. */
export type BlindTask = Task & { answer: ''; traces: []; row: Record<string, never> };

export const blind = ({ id, prompt, source }: Pick<Task, 'id' | 'prompt' | 'source'>): BlindTask => ({
  id,
  prompt,
  source,
  answer: '',
  traces: [],
  row: {},
});

/** The verifiers that can extract and normalise an answer. Each is given a fixed placeholder as the gold answer. */
const READERS: [Verifier<never> | Omit<Verifier<never>, 'options'>, standIn: string, options: object][] = [
  [math, '0', math.options!.parse({})],
  [choice, 'A', {}],
  [exact, '?', exact.options!.parse({})],
];

/** Extracts the answer that a response votes for. With other verifiers, that is its final answer or the whole reply. */
export function answerReader(
  verifier: VerifierSpec,
  prompt: Message[],
  cutOff: 'wrong' | 'graded',
): (response: Written) => string | undefined {
  const uses = verifierUses(verifier).map((given) =>
    given.name === 'tinyv' ? { ...(given.ruleOptions as object), name: String(given.rule ?? 'math') } : given,
  );
  const use = uses.find(({ name }) => READERS.some(([known]) => known.name === name));
  const reader = READERS.find(([known]) => known.name === use?.name);
  const read = (response: string): string | undefined => {
    if (!reader) return (finalAnswer(response) ?? response).replace(/\s+/g, ' ').trim();
    const [extractor, answer, defaults] = reader;
    const options = { ...defaults, ...use } as never;
    try {
      return (extractor.verify({ response, answer, prompt, row: {}, options }) as Verdict).extracted;
    } catch {
      // Grading it would be an error. One such response must not end the stage, so it just has no vote.
      return undefined;
    }
  };
  const known = new Map<string, string | undefined>();
  return (response) => {
    if (response.cutOff && cutOff === 'wrong') return undefined;
    if (!known.has(response.text)) known.set(response.text, read(splitThinking(response.text).reply) || undefined);
    return known.get(response.text);
  };
}
