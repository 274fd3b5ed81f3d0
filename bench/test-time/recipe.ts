/**
 * A tiny model that adds four digits, trained with rl-v. It cannot follow a form of prompt that it has never seen, so
 * its warm-up data has examples of every strategy's prompt.
 */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Random } from '../../core/random.ts';
import type { RecipeInput } from '../../core/recipe/recipe.ts';
import { isHeldBack, type Task } from '../../core/text/task.ts';
import { readTasks } from '../../datasets/read.ts';

const SUMS = { env: 'arithmetic', difficulty: 2, size: 7000 };
const VALIDATION = 0.04;
const MAX_TOKENS = 16;
const SAMPLES = [2, 4, 8, 16];
const CHECK = { template: '{problem}{solution}?', yes: 'Y', no: 'N' };
const AGGREGATE = { template: '{traces}|{problem}', separator: '', traces: 3, tail: 3 };
const REVISE = '{solution}!{problem}';

async function sums(slip: number): Promise<Task[]> {
  const dataset = { name: 'sums', spec: { ...SUMS, options: { slip } }, files: [] };
  const tasks = [];
  for await (const task of readTasks(dataset, { plugins: [] })) {
    if (!isHeldBack(task.prompt, VALIDATION, 'validation')) tasks.push(task);
  }
  return tasks;
}

/**
 * Writes the warm-up data. Half of the problems are plain sums, and the rest show earlier attempts. Half of the worked
 * solutions omit the last term, whatever the prompt shows. There are also correct verdicts on some solutions, since a
 * short rl-v stage cannot learn to verify from chance level.
 */
export async function writeData(folder: string): Promise<void> {
  const [correct, slipped] = [await sums(0), await sums(1)];
  const [problems, verdicts]: [object[], object[]] = [[], []];
  for (const [i, { prompt, answer, traces }] of correct.entries()) {
    const [random, problem, flawed] = [new Random('test-time', i), prompt[0]!.content, slipped[i]!.traces[0]!];
    const attempt = (): string => random.pick([traces[0]!, flawed]);
    const tails = Array.from({ length: AGGREGATE.traces }, () => attempt().slice(-AGGREGATE.tail));
    const aggregating = AGGREGATE.template.replace('{traces}', tails.join(AGGREGATE.separator));
    const template = random.pick(['{problem}', '{problem}', aggregating, REVISE.replace('{solution}', flawed)]);
    problems.push({ question: template.replace('{problem}', problem), answer, trace: attempt() });
    if (i % 6 > 0) continue;
    const shown = attempt();
    const verdict = shown.endsWith(` ${answer}`) ? CHECK.yes : CHECK.no;
    const question = CHECK.template.replace('{problem}', problem).replace('{solution}', shown);
    verdicts.push({ question, answer: verdict, trace: verdict });
  }
  for (const [name, rows] of Object.entries({ problems, verdicts }))
    await writeFile(join(folder, `${name}.jsonl`), rows.map((row) => JSON.stringify(row)).join('\n'));
}

/**
 * One warm-up, which is scored too, and `runs` rl stages that start from it. They differ because a stage's name seeds
 * its sampling.
 */
export function experiment(runs: number, folder: string, problems: number | 'validation'): RecipeInput {
  const checker = { name: 'probability', ...CHECK };
  const strategies = [
    { name: 'best-of-n', checker },
    { name: 'self-verify-vote', checker },
    { name: 'pessimistic-verify', checker },
    { name: 'markovian-rsa', ...AGGREGATE },
    { name: 'parallel-thinking', checker, template: REVISE },
  ];
  const rows = (...names: string[]) => ({
    path: names.map((name) => join(folder, `${name}.jsonl`)),
    verifier: 'exact',
    columns: { prompt: 'question', answer: 'answer', trace: 'trace' },
  });
  const isTest = problems !== 'validation';
  const score = (model: string): RecipeInput['stages'][number] => ({
    kind: 'evaluate',
    name: `score-${model}`,
    data: [{ name: 'sums', split: isTest ? 'all' : 'validation' }],
    models: [model],
    maxTokens: MAX_TOKENS,
    probe: false,
    samples: 1,
    strategies: strategies.map((strategy) => ({ ...strategy, samples: SAMPLES })),
  });
  const arm = (name: string): RecipeInput['stages'] => [
    {
      kind: 'rl',
      cutOff: 'graded',
      name,
      from: 'distill',
      data: 'train',
      steps: 40,
      prompts: 16,
      samples: 8,
      maxTokens: MAX_TOKENS,
      learningRate: 2e-4,
      methods: [{ name: 'rl-v', coefficient: 0.05, ...CHECK }],
    },
    score(name),
  ];
  return {
    name: 'test-time',
    seed: 1,
    model: { init: { layers: 2, width: 64, heads: 4, context: 64 } },
    datasets: {
      forms: rows('problems', 'verdicts'),
      train: rows('problems'),
      sums: isTest ? { ...SUMS, size: problems, split: 'test' } : { ...SUMS, validation: VALIDATION },
    },
    stages: [
      { kind: 'distill', data: 'forms', steps: 1200, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: 'cosine' },
      score('distill'),
      ...Array.from({ length: runs }, (_, i) => arm(`rl-${i + 1}`)).flat(),
    ],
  };
}
