import { z } from 'zod';
import { drawEdges, environmentOf, itemsIn, letters, usesAll } from './puzzle.ts';

export const topologicalOrder = environmentOf({
  name: 'topological-order',
  summary: 'Order jobs so that each comes after those that it waits for',
  maxDifficulty: 10,
  wanted: 'the jobs, in order,',
  data: z.object({ jobs: z.array(z.string()).min(1), rules: z.array(z.tuple([z.string(), z.string()])) }),
  draw(random, difficulty) {
    const jobs = letters(5 + 2 * difficulty);
    const rules = drawEdges(random, random.shuffled(jobs), Math.round(1.3 * jobs.length)).sort();
    const order: string[] = [];
    const steps = jobs.map(() => {
      const isReady = (job: string): boolean => rules.every(([first, then]) => then !== job || order.includes(first));
      const ready = jobs.filter((job) => !order.includes(job) && isReady(job));
      order.push(ready[0]!);
      return `Waiting for nothing now: ${ready.join(', ')}. Do ${ready[0]}.`;
    });
    const listed = rules.map(([first, then]) => `${first} before ${then}`).join(', ');
    const question = `Order all the jobs A to ${jobs.at(-1)} under these rules: ${listed}.`;
    return { question, data: { jobs, rules }, steps, answer: order.join(', ') };
  },
  flaw(answer, { jobs, rules }) {
    const order = itemsIn(answer);
    if (!usesAll(order, jobs)) return 'the answer does not list each job once';
    const broken = rules.find(([first, then]) => order.indexOf(first) > order.indexOf(then));
    return broken && `${broken[0]} must come before ${broken[1]}`;
  },
});
