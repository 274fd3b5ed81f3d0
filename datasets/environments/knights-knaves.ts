import { z } from 'zod';
import type { Random } from '../../core/random.ts';
import { backtrack, environmentOf, range } from './puzzle.ts';

const people = (
  'Ada Ben Cora Dev Elsa Finn Gia Hugo Iris Jon Kira Leo Mia Noah Olga Pia ' +
  'Quinn Rosa Sam Tara Uma Vera Wade Xena Yara Zoe'
).split(' ');
const speech = ['says', 'claims', 'tells you', 'insists', 'remarks', 'declares'];
const forms = ['is', 'not', 'and', 'or', 'implies', 'iff'] as const;

/** The claim that a person is a knight, or is a knave. */
interface Atom {
  person: number;
  knight: boolean;
}

/** `is` and `not` use only `a`. */
interface Statement {
  form: (typeof forms)[number];
  a: Atom;
  b: Atom;
}

const role = (knight: boolean): string => (knight ? 'knight' : 'knave');

function drawStatement(random: Random, speaker: number, count: number): Statement {
  const atoms = range(count).flatMap((person) => [true, false].map((knight) => ({ person, knight })));
  const [a, b] = random.shuffled(atoms.filter(({ person, knight }) => knight || person !== speaker));
  return { form: random.pick(forms), a: a!, b: b! };
}

function inWords({ form, a, b }: Statement, names: readonly string[]): string {
  const [first, second] = [a, b].map(({ person, knight }) => `${names[person]} is a ${role(knight)}`);
  return {
    is: first!,
    not: `${names[a.person]} is not a ${role(a.knight)}`,
    and: `${first} and ${second}`,
    or: `${first} or ${second}`,
    implies: `If ${first}, then ${second}`,
    iff: `${first} if and only if ${second}`,
  }[form];
}

/**
 * Whether a statement is true, given the roles of the first people. Undefined if it depends on a role not yet assumed.
 */
function truth({ form, a, b }: Statement, roles: readonly boolean[]): boolean | undefined {
  const values = ({ person, knight }: Atom): boolean[] =>
    person < roles.length ? [roles[person] === knight] : [true, false];
  const results = values(a).flatMap((p) =>
    values(b).map((q) => ({ is: p, not: !p, and: p && q, or: p || q, implies: !p || q, iff: p === q })[form]),
  );
  return results.every((result) => result === results[0]) ? results[0] : undefined;
}

/** The first person whose statement does not fit their role, or -1. */
const contradicted = (statements: readonly Statement[], roles: readonly boolean[]): number =>
  roles.findIndex((knight, person) => truth(statements[person]!, roles) === !knight);

function solve(statements: readonly Statement[], names: readonly string[]) {
  return backtrack<boolean>({
    moves: () => [true, false],
    describe: (roles) => `Suppose ${names[roles.length - 1]} is a ${role(roles.at(-1)!)}.`,
    objection(roles) {
      const person = contradicted(statements, roles);
      if (person < 0) return undefined;
      const said = `"${inWords(statements[person]!, names)}" is ${!roles[person]}`;
      return `Then ${said}, but ${names[person]}, a ${role(roles[person]!)}, said it. Contradiction.`;
    },
    isSolved: (roles) => roles.length === names.length,
    retreat: (roles) => `Both roles fail for ${names[roles.length]}, so go back to ${names[roles.length - 1]}.`,
  });
}

/** The role that the text gives each name, or undefined if it hedges or contradicts itself. */
export function rolesIn(text: string, names: readonly string[]): Map<string, string> | undefined {
  const roles = new Map<string, string>();
  let waiting: string[] = [];
  for (const word of text.toLowerCase().match(/[\p{L}'’]+/gu) ?? []) {
    const name = names.find((each) => each.toLowerCase() === word);
    const given = /^(knight|knave)s?$/.exec(word)?.[1];
    if (name) waiting.push(name);
    if (/^(not|or|nor|if|never|maybe)$|n['’]t$/.test(word)) return undefined;
    if (!given) continue;
    if (waiting.length === 0 || waiting.some((each) => (roles.get(each) ?? given) !== given)) return undefined;
    for (const each of waiting) roles.set(each, given);
    waiting = [];
  }
  return roles;
}

export const knightsKnaves = environmentOf({
  name: 'knights-knaves',
  summary: 'Tell the truth-tellers from the liars by what they say',
  maxDifficulty: 6,
  wanted: 'every role, in the form "X is a knight, Y is a knave",',
  data: z.object({ names: z.array(z.string()).min(1), roles: z.array(z.enum(['knight', 'knave'])) }),
  draw(random, difficulty) {
    const count = difficulty + 2;
    const statements = range(count).map((speaker) => drawStatement(random, speaker, count));
    const assignments = range(2 ** count).map((bits) => range(count).map((person) => Boolean((bits >> person) & 1)));
    if (assignments.filter((roles) => contradicted(statements, roles) < 0).length !== 1) return undefined;
    const names = random.shuffled(people).slice(0, count);
    const solution = solve(statements, names);
    if (!solution) return undefined;
    const quotes = statements.map((said, i) => `${names[i]} ${random.pick(speech)}, "${inWords(said, names)}."`);
    const roles = solution.path.map((knight) => (knight ? ('knight' as const) : ('knave' as const)));
    return {
      question:
        'On an island, knights always tell the truth and knaves always lie. ' +
        `You meet ${names.slice(0, -1).join(', ')} and ${names.at(-1)}. ${quotes.join(' ')} Who is which?`,
      data: { names, roles },
      steps: [...solution.steps, 'Now every knight tells the truth and every knave lies.'],
      answer: names.map((name, i) => `${name} is a ${roles[i]}`).join(', '),
    };
  },
  flaw(answer, { names, roles }) {
    const given = rolesIn(answer, names);
    if (!given) return 'the answer does not give each person one role';
    const person = names.find((name, i) => given.get(name) !== roles[i]);
    return person && `${person} has ${given.has(person) ? 'the wrong' : 'no'} role`;
  },
});
