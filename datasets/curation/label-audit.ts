/**
 * The `label-audit` step. A teacher solves each problem several times. Where most solutions agree on an answer other
 * than the label, a judge chooses between the two.
 */
import { FatalError } from '../../core/errors.ts';
import type { Reply } from '../../core/interfaces/endpoint.ts';
import { endWith, judgeMessages, orUnreadable, promptText, readChoice } from '../../core/interfaces/judging.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import { Random, seedOf } from '../../core/random.ts';
import { finalAnswer } from '../../core/text/extract.ts';
import type { Task } from '../../core/text/task.ts';
import { splitThinking } from '../../core/text/thinking.ts';
import type { Pool } from './pool.ts';
import type { Services } from './services.ts';
import type { StepOptions } from './settings.ts';

type Options = StepOptions<'label-audit'>;

/** `upheld`: the solutions agreed on another answer, and the judge kept the label. `unchecked`: a reply or check failed. */
export type LabelCounts = Record<'confirmed' | 'undecided' | 'upheld' | 'wrong' | 'unchecked' | 'repaired', number>;
type Finding = { kind: Exclude<keyof LabelCounts, 'repaired'>; detail?: string; answer?: string };

const TASKS_AT_ONCE = 128;
/** Not A and B, which are also answers to a multiple-choice problem. */
const CHOICES = ['first', 'second', 'both', 'neither'] as const;
const SOLVE = 'Solve the problem, and put the final answer in \\boxed{}.';
const REQUEST = `Work the problem out yourself. Which answer is correct? Say both if they mean the same. ${endWith(CHOICES)}`;

function solutionsOf(task: Task, services: Services, options: Options): Promise<Reply[]> {
  const { teacher, samples, maxTokens, temperature } = options;
  const messages =
    task.prompt[0]?.role === 'system' ? task.prompt : [{ role: 'system', content: SOLVE }, ...task.prompt];
  const seeds = Array.from({ length: samples }, (_, i) => seedOf(services.seed, 'label-audit', i));
  return Promise.all(seeds.map((seed) => services.ask(teacher, { messages, maxTokens, temperature, seed })));
}

async function findingOf(
  task: Task,
  solutions: { text: string; verdict: Verdict }[],
  services: Services,
  { judge, samples, agreement, maxTokens }: Options,
): Promise<Finding> {
  const graded = solutions.filter(({ verdict }) => verdict.verdict !== 'error');
  if (graded.length === 0) return { kind: 'unchecked', detail: solutions[0]?.verdict.reason ?? 'no whole solution' };
  const wrong = graded.filter(({ verdict }) => verdict.verdict === 'wrong');
  // For each wrong solution, all those that give the same answer. The largest such group challenges the label.
  const sides = wrong.map(({ verdict: { extracted, voteKey = extracted } }) =>
    wrong.filter(({ verdict }) => voteKey !== undefined && (verdict.voteKey ?? verdict.extracted) === voteKey),
  );
  const rivals = sides.reduce((largest, side) => (side.length > largest.length ? side : largest), []);
  if (rivals.length <= agreement * samples) return { kind: wrong.length < graded.length ? 'confirmed' : 'undecided' };

  const answer = finalAnswer(splitThinking(rivals[0]!.text).reply) ?? rivals[0]!.verdict.extracted!;
  const [first, second] = new Random(services.seed, 'label-audit', task.id).shuffled([task.answer, answer]);
  const messages = judgeMessages(
    { problem: promptText(task.prompt), 'first-answer': first, 'second-answer': second },
    REQUEST,
  );
  const reply = await services.ask(judge, { messages, maxTokens });
  const choice = orUnreadable(() => readChoice(reply, CHOICES));
  if (choice instanceof Error) return { kind: 'unchecked', detail: choice.message };
  if (choice === 'both' || { first, second, neither: undefined }[choice] === task.answer) return { kind: 'upheld' };
  const found = `${rivals.length} of ${samples} solutions give ${answer} and not ${task.answer}`;
  return choice === 'neither'
    ? { kind: 'wrong', detail: `${found}, and the judge rejects both` }
    : { kind: 'wrong', detail: `${found}, and the judge agrees`, answer };
}

async function findingsOf(tasks: Task[], dataset: string, services: Services, options: Options): Promise<Finding[]> {
  const replies = await Promise.all(tasks.map((task) => (task.answer ? solutionsOf(task, services, options) : [])));
  const complete = replies.map((ofTask) => ofTask.filter(({ cutOff, refused }) => !cutOff && refused === undefined));
  const cases = tasks.flatMap((task, i) => complete[i]!.map(({ text }) => ({ task, response: text })));
  const verdicts = await services.verify(dataset, cases, { ignoreFormat: true });
  const solutions = complete.map((ofTask) => ofTask.map(({ text }) => ({ text, verdict: verdicts.shift()! })));
  const refusal = replies.flat().every(({ refused }) => refused !== undefined) && replies.flat()[0]?.refused;
  if (refusal && tasks.length === TASKS_AT_ONCE)
    throw new FatalError(`The endpoint ${options.teacher} refused every question: ${refusal}`);
  return Promise.all(tasks.map((task, i) => findingOf(task, solutions[i]!, services, options)));
}

/**
 * A label is dropped or repaired only on evidence against it. A task that could not be checked stays, and is counted.
 */
export async function auditLabels(pool: Pool, services: Services, options: Options): Promise<LabelCounts> {
  const findings = await pool.map('findings', TASKS_AT_ONCE, (tasks, set) => findingsOf(tasks, set, services, options));
  const counts: LabelCounts = { confirmed: 0, undecided: 0, upheld: 0, wrong: 0, unchecked: 0, repaired: 0 };
  const isRepaired = (index: number): boolean =>
    options.action === 'repair' && findings.get(index)!.answer !== undefined;
  for (const [index, { kind }] of findings) counts[isRepaired(index) ? 'repaired' : kind]++;
  const unchecked = [...findings.values()].find(({ kind }) => kind === 'unchecked');
  if (unchecked) services.warn(`label-audit kept ${counts.unchecked} tasks unchecked. The first: ${unchecked.detail}`);
  // A repaired task loses its aliases and traces, which belonged to the wrong label.
  await pool.rewrite(
    (task, index) => ({
      ...task,
      answer: findings.get(index)!.answer!,
      aliases: undefined,
      traces: [],
      row: { ...task.row, replaced_answer: task.answer },
    }),
    isRepaired,
  );
  await pool.sift(
    (_task, index) => ({ reason: 'wrong-label', detail: findings.get(index)!.detail! }),
    (index) => findings.get(index)!.kind === 'wrong' && !isRepaired(index),
  );
  return counts;
}
