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
    .describe('How many responses of the previous round are shown in each new prompt'),
  tail: z
    .int()
    .positive()
    .max(LIMITS.tokens)
    .default(4096)
    .describe("How many of each response's last tokens are shown. Fewer are shown if the context is too short"),
  template: templateWith('problem', 'traces')
    .default(
      '{problem}\n\nHere is how some earlier attempts ended. Any of them may be wrong.\n\n{traces}\n\nUse what is sound in them, and write a complete solution.',
    )
    .describe("Takes the place of the user's message"),
  separator: z.string().default('\n\n---\n\n').describe('The text between two shown responses'),
});
type Options = z.infer<typeof options>;

/** One round: as many new responses as `earlier` has, each prompted with the endings of a random few of those. */
function* nextRound(problem: BlindProblem, earlier: Written[], round: number, options: Options): Working<Written[]> {
  const { chat, prompt, room, random } = problem;
  const shown = Math.min(options.traces, earlier.length);
  const promptWith = (tails: string[]) => reworded(prompt, options.template, { traces: tails.join(options.separator) });
  const free = room - chat.promptTokens(promptWith(Array(shown).fill(''))).length;
  const length = Math.max(1, Math.min(options.tail, Math.floor(free / shown)));
  const tails = earlier.map(({ text }) => chat.decode(chat.encode(text).slice(-length)));
  const requests = earlier.map((_, i) => {
    const at = ['aggregate', earlier.length, round, i];
    const drawn = random(...at).shuffled(tails);
    return { prompt: promptWith(drawn.slice(0, shown)), count: 1, at };
  });
  return (yield* write(requests)).flat();
}

export const markovianRsa = defineStrategy({
  name: 'markovian-rsa',
  summary: "In each round, write new responses from the endings of several of the previous round's. Then vote",
  source: {
    paper: 'ZAYA1-8B, arXiv 2605.05365',
    basis: 'third party',
    notes: 'If the last round gives no answer at all, one more is run. The wording is ours.',
  },
  options,
  *solve(problem, samples, options) {
    let responses = yield* firstResponses(problem, samples);
    for (let round = 1; round < options.rounds; round++) {
      responses = yield* nextRound(problem, responses, round, options);
    }
    return (
      mostCommon(problem, responses) ??
      mostCommon(problem, yield* nextRound(problem, responses, options.rounds, options))
    );
  },
});
