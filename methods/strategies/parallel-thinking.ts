import { z } from 'zod';
import { defineStrategy } from '../../core/interfaces/strategy.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { splitThinking } from '../../core/text/thinking.ts';
import { reworded, templateWith } from '../verification/self-check.ts';
import { answering, commonOptions, firstResponses, write } from './candidates.ts';
import { type Checked, check, checkerOption } from './checkers.ts';
import { bestScored } from './selection.ts';

export const parallelThinking = defineStrategy({
  name: 'parallel-thinking',
  summary: 'Run threads that each solve, check and revise until a check passes, and take the best response of all',
  source: {
    paper: 'Parallel thinking',
    basis: 'abstract',
    notes:
      'Each sample is a thread. A response with no answer is revised unchecked. The paper also trains the model on this loop, which we do not.',
  },
  options: z.strictObject({
    ...commonOptions,
    checker: checkerOption,
    rounds: z.int().min(2).max(LIMITS.repeats).default(4).describe('The most responses in a thread'),
    accept: z.number().positive().max(1).default(0.75).describe('The score at which a thread stops'),
    template: templateWith('problem')
      .default(
        '{problem}\n\nAn earlier solution did not pass review:\n{solution}\n\n{critique}\n\nWrite a corrected, complete solution.',
      )
      .describe('Asks for the revision. `{critique}` is a check that rejected it, if the checker writes any'),
  }),
  *solve(problem, samples, { checker, rounds, accept, template }) {
    const all: Checked[] = [];
    let responses = yield* firstResponses(problem, samples);
    for (let round = 0; ; round++) {
      const answered = answering(problem, responses);
      const checked = yield* check(problem, answered, checker, round);
      all.push(...checked);
      const threads = responses.map((own): Checked => checked[answered.indexOf(own)] ?? { ...own, score: 0 });
      const open = threads.filter(({ score }) => score < accept);
      if (open.length === 0 || round + 1 === rounds) return bestScored(problem, all);
      const asks = open.map(({ text, critique = '' }, i) => ({
        prompt: reworded(problem.prompt, template, { solution: splitThinking(text).reply, critique }),
        count: 1,
        at: ['revise', round, i],
      }));
      responses = (yield* write(asks)).flat();
    }
  },
});
