import { z } from 'zod';
import { drawEdges, environmentOf, itemsIn, letters } from './puzzle.ts';

type Road = [from: string, to: string, length: number];

const lengthOf = (roads: readonly Road[], a: string, b: string): number | undefined =>
  roads.find(([from, to]) => (from === a && to === b) || (from === b && to === a))?.[2];

/** Dijkstra's algorithm. */
function solve(towns: readonly string[], roads: readonly Road[], start: string, end: string) {
  const open = new Map([[start, { distance: 0, route: [start] }]]);
  const settled = new Set<string>();
  const steps: string[] = [];
  while (open.size > 0) {
    const [town, { distance, route }] = [...open].reduce((a, b) => (b[1].distance < a[1].distance ? b : a));
    open.delete(town);
    settled.add(town);
    const nearest = `The nearest open town is ${town}, at ${distance}.`;
    if (town === end) return { distance, route, steps: [...steps, `${nearest} That is the goal.`] };
    const gains: string[] = [];
    for (const next of towns.filter((each) => !settled.has(each))) {
      const length = lengthOf(roads, town, next);
      if (length === undefined || distance + length >= (open.get(next)?.distance ?? Infinity)) continue;
      open.set(next, { distance: distance + length, route: [...route, next] });
      gains.push(`${next} at ${distance} + ${length} = ${distance + length}`);
    }
    steps.push(`${nearest} ${gains.length > 0 ? `It reaches ${gains.join(', ')}.` : 'It improves nothing.'}`);
  }
  return undefined;
}

export const shortestPath = environmentOf({
  name: 'shortest-path',
  summary: 'Find a shortest route in a weighted graph',
  maxDifficulty: 10,
  wanted: 'the towns on the route, in order,',
  data: z.object({
    roads: z.array(z.tuple([z.string(), z.string(), z.int()])),
    start: z.string(),
    end: z.string(),
    distance: z.int(),
  }),
  draw(random, difficulty) {
    const towns = letters(5 + 2 * difficulty);
    const edges = drawEdges(random, towns, Math.round(1.5 * towns.length)).sort();
    const roads = edges.map(([from, to]): Road => [from, to, random.integer(1, 9)]);
    const [start = '', end = ''] = random.shuffled(towns);
    const solution = solve(towns, roads, start, end);
    if (!solution || solution.route.length < 3 + difficulty / 3) return undefined;
    const map = roads.map(([from, to, length]) => `${from}-${to} ${length}`).join(', ');
    return {
      question: `Two-way roads and their lengths: ${map}. Find a shortest route from ${start} to ${end}.`,
      data: { roads, start, end, distance: solution.distance },
      steps: solution.steps,
      answer: solution.route.join(', '),
    };
  },
  flaw(answer, { roads, start, end, distance }) {
    const route = itemsIn(answer).flatMap((item) => item.split('-').filter(Boolean));
    if (route[0] !== start || route.at(-1) !== end) return `the route does not go from ${start} to ${end}`;
    const length = route.slice(1).reduce((sum, town, i) => sum + (lengthOf(roads, route[i]!, town) ?? Number.NaN), 0);
    if (Number.isNaN(length)) return 'the route uses a road that does not exist';
    return length === distance ? undefined : 'there is a shorter route';
  },
});
