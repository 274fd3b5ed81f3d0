/**
 * What a strategy may know of a task. The `extracted` of a verdict will not do for voting: a verifier may read a response
 * in the light of the gold answer, and a plug-in's may put anything there.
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

/** These know how to find an answer and spell it. Each is shown the same stand-in for every gold answer. */
const READERS: [Verifier<never> | Omit<Verifier<never>, 'options'>, standIn: string, options: object][] = [
  [math, '0', math.options!.parse({})],
  [choice, 'A', {}],
  [exact, '?', exact.options!.parse({})],
];

/** With any other verifier, the answer is the marked one, or else the whole reply. */
export function answerReader(
  verifier: VerifierSpec,
  prompt: Message[],
  cutOff: 'wrong' | 'graded',
): (response: Written) => string | undefined {
  const uses = verifierUses(verifier).map((own) =>
    own.name === 'tinyv' ? { ...(own.ruleOptions as object), name: String(own.rule ?? 'math') } : own,
  );
  const use = uses.find(({ name }) => READERS.some(([own]) => own.name === name));
  const reader = READERS.find(([own]) => own.name === use?.name);
  const read = (response: string): string | undefined => {
    if (!reader) return (finalAnswer(response) ?? response).replace(/\s+/g, ' ').trim();
    const [own, answer, defaults] = reader;
    const options = { ...defaults, ...use } as never;
    try {
      return (own.verify({ response, answer, prompt, row: {}, options }) as Verdict).extracted;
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
