import { z } from 'zod';
import { backtrack, drawEdges, environmentOf, letters, numbersIn } from './puzzle.ts';

const colours = [1, 2, 3];

export const graphColouring = environmentOf({
  name: 'graph-colouring',
  summary: 'Give neighbours different colours, with three to choose from',
  maxDifficulty: 8,
  wanted: 'the colours alone, in the order of the nodes,',
  data: z.object({ nodes: z.array(z.string()).min(1), edges: z.array(z.tuple([z.string(), z.string()])) }),
  draw(random, difficulty) {
    const nodes = letters(6 + 2 * difficulty);
    // Edges are drawn only between nodes of different hidden colours, so a solution exists.
    const planted = new Map(random.shuffled(nodes).map((node, index) => [node, index % colours.length]));
    const count = Math.round(nodes.length * (difficulty === 0 ? 1.3 : 1.8));
    const edges = drawEdges(random, nodes, count, ([a, b]) => planted.get(a) !== planted.get(b)).sort();
    const taken = (path: readonly number[]): number[] =>
      colours.filter((colour) => edges.some(([a, b]) => b === nodes[path.length] && path[nodes.indexOf(a)] === colour));
    const solution = backtrack<number>({
      // The colours are interchangeable, so the first node need only try one.
      moves: (path) => (path.length === 0 ? [1] : colours.filter((colour) => !taken(path).includes(colour))),
      describe(path) {
        const used = taken(path.slice(0, -1)).join(' and ') || 'no colour yet';
        return `The neighbours of ${nodes[path.length - 1]} have ${used}: give it ${path.at(-1)}.`;
      },
      isSolved: (path) => path.length === nodes.length,
      retreat: (path) => `No colour works for ${nodes[path.length]}, so go back to ${nodes[path.length - 1]}.`,
    });
    if (!solution) return undefined;
    return {
      question:
        `Give each of the nodes A to ${nodes.at(-1)} the colour 1, 2 or 3, so that the two ends of each edge differ. ` +
        `Edges: ${edges.map((edge) => edge.join('-')).join(', ')}.`,
      data: { nodes, edges },
      steps: solution.steps,
      answer: solution.path.join(', '),
    };
  },
  flaw(answer, { nodes, edges }) {
    const given = numbersIn(answer);
    if (given.length !== nodes.length || !given.every((colour) => colours.includes(colour))) {
      return `the answer is not ${nodes.length} colours from 1 to 3`;
    }
    const clash = edges.find(([a, b]) => given[nodes.indexOf(a)] === given[nodes.indexOf(b)]);
    return clash && `${clash.join(' and ')} share a colour`;
  },
});
