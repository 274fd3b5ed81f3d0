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
      .describe(
        'The prompt for a revision. `{critique}` is the text of a check that rejected the solution, if the checker ' +
          'writes any',
      ),
  }),
  *solve(problem, samples, { checker, rounds, accept, template }) {
    const all: Checked[] = [];
    let responses = yield* firstResponses(problem, samples);
    for (let round = 0; ; round++) {
      const answered = answering(problem, responses);
      const checked = yield* check(problem, answered, checker, round);
      all.push(...checked);
      const threads = responses.map(
        (response): Checked => checked[answered.indexOf(response)] ?? { ...response, score: 0 },
      );
      const unfinished = threads.filter(({ score }) => score < accept);
      if (unfinished.length === 0 || round + 1 === rounds) return bestScored(problem, all);
      const requests = unfinished.map(({ text, critique = '' }, i) => ({
        prompt: reworded(problem.prompt, template, { solution: splitThinking(text).reply, critique }),
        count: 1,
        at: ['revise', round, i],
      }));
      responses = (yield* write(requests)).flat();
    }
  },
});
