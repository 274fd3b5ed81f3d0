/**
 * The `composition-rl` step. It chains problems so that one's answer gives a number in the next, as in "Let X be the
 * answer to this problem: ... Let Y be 3 more than X", followed by the last problem with Y in place of a number.
 */
import { judgeMessages, orUnreadable, readVerdict } from '../../core/interfaces/judging.ts';
import { Random } from '../../core/random.ts';
import { isHeldBack, type Message, type Task } from '../../core/text/task.ts';
import type { Pool } from './pool.ts';
import type { Services } from './services.ts';
import type { StepOptions } from './settings.ts';

type Options = StepOptions<'composition-rl'>;

/** A problem, with the number in it that a symbol can stand for, and its answer if that is an integer. */
interface Link {
  text: string;
  constant?: string;
  answer?: bigint;
}

/** A problem's partners are drawn from its batch of this many tasks. */
const TASKS_AT_ONCE = 256;
const SYMBOLS = [...'XYZUVWPQRSTMNJKGH'];
/** What stands between the digits of one decimal, time or date, or between thousands, in TeX too. */
const JOINER = String.raw`(?:[.,:/]|\{,\}|,?\\[,!] ?)`;
/** An integer by itself: no part of a longer number, a name, an exponent, a subscript or a fraction like `\frac 12`. */
const INTEGER = new RegExp(String.raw`(?<![\w.^{\\]|\d${JOINER}|frac )(?:0|[1-9]\d*)(?![\w}]|${JOINER}\d)`, 'g');

const textOf = ({ prompt }: Task): string | undefined => {
  const turns = prompt.filter(({ role }) => role !== 'system');
  return turns.length === 1 ? turns[0]!.content : undefined;
};

/**
 * The integers that a symbol may replace, smallest first. One that occurs twice is left out, as it would give the value
 * away.
 */
function constantsIn(text: string): string[] {
  const all: string[] = text.match(/\d+/g) ?? [];
  const lone = (text.match(INTEGER) ?? []).filter((number) => all.indexOf(number) === all.lastIndexOf(number));
  return lone.sort((a, b) => Number(a) - Number(b));
}

async function linkOf(task: Task, services: Services, { teacher, maxTokens }: Options): Promise<Link> {
  const text = textOf(task)!;
  const answer = /^-?\d+$/.test(task.answer) ? BigInt(task.answer) : undefined;
  const constants = constantsIn(text);
  if (teacher === undefined || constants.length === 0) return { text, answer, constant: constants[0] };
  const request =
    `Which one of these numbers is a given quantity that the answer depends on: ${constants.join(', ')}? Prefer a small ` +
    'one. End your reply with a line that says only "Answer: " and that number, or "Answer: none".';
  const reply = await services.ask(teacher, { messages: judgeMessages({ problem: text }, request), maxTokens });
  const said = orUnreadable(() => readVerdict(reply, 'answer'));
  return { text, answer, constant: constants.find((number) => number === said) };
}

/**
 * The chained prompt, in which each link's answer gives the next one its constant. Undefined if too few letters are
 * free as symbols.
 */
export function chain(links: readonly Link[]): string | undefined {
  const free = SYMBOLS.filter(
    (symbol) => !links.some(({ text }) => new RegExp(`(?<![A-Za-z])${symbol}(?![a-z])`).test(text)),
  );
  if (free.length < 2 * (links.length - 1)) return undefined;
  const paragraphs = links.flatMap(({ text, constant }, i) => {
    const [previous, symbol, result] = [free[2 * i - 2], free[2 * i - 1]!, free[2 * i]];
    const asked = i === 0 ? text : text.replace(INTEGER, (found) => (found === constant ? symbol : found));
    const problem = i === links.length - 1 ? asked : `Let ${result} be the answer to this problem: ${asked}`;
    if (i === 0) return [problem];
    const gap = BigInt(constant!) - links[i - 1]!.answer!;
    const relation = gap === 0n ? 'equal to' : gap > 0n ? `${gap} more than` : `${-gap} less than`;
    return [`Let ${symbol} be ${relation} ${previous}.`, problem];
  });
  return paragraphs.join('\n\n');
}

async function alwaysSolved(tasks: Task[], dataset: string, services: Services, options: Options): Promise<Task[]> {
  if (options.solved === undefined || tasks.length === 0) return tasks;
  const sampling = { samples: options.solved, maxTokens: options.maxTokens, temperature: 1 };
  const verdicts = await services.solve(dataset, tasks, sampling);
  return tasks.filter((_task, i) => verdicts[i]!.every(({ verdict }) => verdict === 'correct'));
}

/** Returns how many tasks became the end of a chain. The others stay as they are. */
export async function composeTasks(
  pool: Pool,
  services: Services,
  validationOf: (task: Task, dataset: string) => number,
  options: Options,
): Promise<number> {
  const prompts = await pool.map('chains', TASKS_AT_ONCE, async (tasks, dataset) => {
    // No validation problem goes into a chain, and no chain becomes one.
    const isValidation = (task: Task, prompt: Message[]) =>
      isHeldBack(prompt, validationOf(task, dataset), 'validation');
    const fit = tasks.filter((task) => textOf(task) !== undefined && !isValidation(task, task.prompt));
    const usable = await alwaysSolved(fit, dataset, services, options);
    const links = await Promise.all(usable.map((task) => linkOf(task, services, options)));
    return tasks.map((task): Message[] | null => {
      const last = links[usable.indexOf(task)];
      if (last?.constant === undefined) return null;
      const random = new Random(services.seed, 'composition-rl', task.id);
      const others = random.shuffled(links.filter(({ text, answer }) => text !== last.text && answer !== undefined));
      const middle = others.filter(({ constant }) => constant !== undefined).slice(0, options.depth - 2);
      const first = others.find((link) => !middle.includes(link));
      const content = first && middle.length === options.depth - 2 && chain([first, ...middle, last]);
      if (!content) return null;
      const prompt = task.prompt.map((message) => (message.role === 'system' ? message : { ...message, content }));
      return isValidation(task, prompt) ? null : prompt;
    });
  });
  const isComposed = (index: number): boolean => prompts.get(index) !== null;
  await pool.rewrite((task, index) => ({ ...task, prompt: prompts.get(index)!, traces: [] }), isComposed);
  const count = [...prompts.keys()].filter(isComposed).length;
  const chosen = options.teacher === undefined ? '' : ' that the teacher chooses within maxTokens';
  if (count === 0)
    services.warn(`composition-rl chained no problems: it needs integer answers, and integers in prompts${chosen}.`);
  return count;
}
