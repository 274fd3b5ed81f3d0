import { z } from 'zod';
import { type BlindProblem, defineStrategy, type Working, type Written } from '../../core/interfaces/strategy.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { reworded, templateWith } from '../verification/self-check.ts';
import { commonOptions, firstResponses, mostCommon, write } from './candidates.ts';

const options = z.strictObject({
  ...commonOptions,
  rounds: z.int().min(2).max(LIMITS.repeats).default(2).describe('Rounds of answers, the first included'),
  traces: z
    .int()
    .positive()
    .max(LIMITS.samples)
    .default(4)
    .describe('Responses of the round before that each new one is shown'),
  tail: z
    .int()
    .positive()
    .max(LIMITS.tokens)
    .default(4096)
    .describe('Tokens shown of the end of each. Fewer, where the context is short'),
  template: templateWith('problem', 'traces')
    .default(
      '{problem}\n\nHere is how some earlier attempts ended. Any of them may be wrong.\n\n{traces}\n\nUse what is sound in them, and write a complete solution.',
    )
    .describe("Takes the place of the user's message"),
  separator: z.string().default('\n\n---\n\n').describe('Between the tails'),
});
type Options = z.infer<typeof options>;

function* aggregated(problem: BlindProblem, earlier: Written[], round: number, options: Options): Working<Written[]> {
  const { chat, prompt, room, random } = problem;
  const shown = Math.min(options.traces, earlier.length);
  const promptWith = (tails: string[]) => reworded(prompt, options.template, { traces: tails.join(options.separator) });
  const free = room - chat.promptTokens(promptWith(Array(shown).fill(''))).length;
  const length = Math.max(1, Math.min(options.tail, Math.floor(free / shown)));
  const tails = earlier.map(({ text }) => chat.decode(chat.encode(text).slice(-length)));
  const asks = earlier.map((_, i) => {
    const at = ['aggregate', earlier.length, round, i];
    const drawn = random(...at).shuffled(tails);
    return { prompt: promptWith(drawn.slice(0, shown)), count: 1, at };
  });
  return (yield* write(asks)).flat();
}

export const markovianRsa = defineStrategy({
  name: 'markovian-rsa',
  summary: "In rounds, write each response anew from the endings of several of the last round's, and then vote",
  source: {
    paper: 'ZAYA1-8B, arXiv 2605.05365',
    basis: 'third party',
    notes: 'If the last round gives no answer at all, one more is run. The wording is ours.',
  },
  options,
  *solve(problem, samples, options) {
    let responses = yield* firstResponses(problem, samples);
    for (let round = 1; round < options.rounds; round++) {
      responses = yield* aggregated(problem, responses, round, options);
    }
    return (
      mostCommon(problem, responses) ??
      mostCommon(problem, yield* aggregated(problem, responses, options.rounds, options))
    );
  },
});
