import { once } from 'node:events';
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Rollout, RolloutQuery } from '../../report/rollouts.ts';
import { jsonOption, storeOption, wholeNumber } from '../options.ts';

type Flags = Omit<RolloutQuery, 'steps'> & { store: string; step?: [number, number]; limit?: number; json?: boolean };

const SHOWN_BY_DEFAULT = 20;

function stepRange(text: string): [number, number] {
  if (text === 'all') return [1, Number.POSITIVE_INFINITY];
  const [, first, last = first] = /^([1-9]\d*)(?:-(\d+))?$/.exec(text) ?? [];
  if (first && Number(first) <= Number(last)) return [Number(first), Number(last)];
  throw new InvalidArgumentError('Give a step from 1, a range such as 10-20, or all.');
}

/** A model can write escape sequences, which a terminal would obey. */
const escapeControls = (text: string): string =>
  text.replace(/(?![\n\t])\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`);

const indented = (text: string, margin: string): string => text.replace(/^/gm, margin);

function heading({ stage, step, model, dataset, task, prompt, expected, discarded }: Rollout): string {
  const place = step === undefined ? `${model} on ${dataset}` : `${stage} step ${step}`;
  const facts = [
    place,
    `task ${task}`,
    expected && `expected ${expected}`,
    discarded && `not trained on: ${discarded}`,
  ];
  const turns = prompt.map(({ role, content }) => indented(`${role}: ${content}`, '  > '));
  return [facts.filter(Boolean).join(', '), ...turns].join('\n');
}

function describe(rollout: Rollout): string {
  const { sample, verdict, extracted, reward, advantage, length, turns = [], cutOff, reason, response } = rollout;
  const rounded = (value = 0): number => Number(value.toFixed(3));
  const facts = [
    verdict ?? 'trace',
    extracted !== undefined && `read as ${extracted}`,
    reward !== undefined && `reward ${rounded(reward)}`,
    turns.some((turn) => turn.reward !== undefined) &&
      `turn rewards ${turns.map((turn) => rounded(turn.reward)).join(' ')}`,
    advantage !== undefined && `advantage ${advantage > 0 ? '+' : ''}${rounded(advantage)}`,
    `${length} tokens${turns.length > 1 ? ` in ${turns.length} turns` : ''}${cutOff ? ', cut off' : ''}`,
  ];
  return `  [${sample}] ${facts.filter(Boolean).join(', ')}${reason ? ` (${reason})` : ''}\n${indented(response, '    | ')}`;
}

async function print(text: string): Promise<void> {
  if (!process.stdout.write(text)) await once(process.stdout, 'drain');
}

async function showRollouts(id: string, { json, step, ...flags }: Flags): Promise<void> {
  const { openStore } = await import('../../store/open-store.ts');
  const { viewRun } = await import('../../store/log/run-view.ts');
  const { rolloutsOf } = await import('../../report/rollouts.ts');
  const store = await openStore(flags.store);
  const limit = flags.limit ?? (json ? 0 : SHOWN_BY_DEFAULT);
  let [shown, lastHeading] = [0, ''];
  for await (const rollout of rolloutsOf(store, await viewRun(store, id), { ...flags, steps: step })) {
    if (limit > 0 && shown === limit) {
      console.error(`\nStopped after ${limit} answers. --limit 0 shows them all.`);
      break;
    }
    const above = heading(rollout);
    if (json) await print(`${shown === 0 ? '[' : ','}\n${JSON.stringify(rollout)}`);
    else
      await print(
        escapeControls(`${above === lastHeading ? '' : `${shown ? '\n' : ''}${above}\n`}${describe(rollout)}\n`),
      );
    [shown, lastHeading] = [shown + 1, above];
  }
  if (json) console.log(shown === 0 ? '[]' : '\n]');
  else if (shown === 0) console.error('No answer matches. Try --step all, or another --stage.');
}

export function register(program: Command): void {
  program
    .command('rollouts')
    .description('show what the model wrote at a training step or in an evaluation')
    .argument('<id>')
    .option('--stage <name>', 'a training, evaluate or promote stage (default: the last rl stage)')
    .option('--step <n>', 'a step, a range such as 10-20, or all (default: the last)', stepRange)
    .option('--model <stage>', "in an evaluation: whose answers (default: the last model's)")
    .option('--dataset <name>', 'in an evaluation or a gate: only this dataset')
    .addOption(new Option('--verdict <verdict>', 'only these answers').choices(['correct', 'wrong', 'error']))
    .option('--task <id>', 'only this task, at every step or under every model')
    .option(
      '--limit <n>',
      `at most this many answers; 0 for all (default: ${SHOWN_BY_DEFAULT}, or all with --json)`,
      wholeNumber,
    )
    .addOption(storeOption())
    .addOption(jsonOption())
    .action(showRollouts);
}
