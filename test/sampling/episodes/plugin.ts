import { appendFileSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

const text = { type: 'object', properties: { key: { type: 'string' } }, required: ['key'] };
const tool = (name, run) => ({ name, summary: name, parameters: text, run });

/** Logs each turn that it answers. With EPISODES_KILL, work before that turn is slow enough to be committed. */
async function witness() {
  const { EPISODES_LOG: log, EPISODES_KILL: kill } = process.env;
  if (!log) return;
  appendFileSync(log, '.');
  const count = readFileSync(log).length;
  if (kill && count === 1) await sleep(2100);
  if (count === Number(kill)) process.kill(process.pid, 'SIGKILL');
}

/** Small enough for a model of a few thousand weights: the answer can only be had from the tool `t`. */
const secret = {
  name: 'secret',
  summary: 'Ask for a letter',
  tools: [tool('t', ({ row }) => row.answer)],
  generate({ random }) {
    const answer = random.pick([...'ab']);
    const asking = [
      { role: 'assistant', calls: [{ name: 't', arguments: { key: '' } }] },
      { role: 'tool', content: answer },
    ];
    const trace = [...(random.uniform() < 0.6 ? asking : []), { role: 'assistant', content: answer }];
    return { prompt: String(random.integer(100, 999)), answer, trace };
  },
  async reply({ turns, options }) {
    await witness();
    return { reward: turns.at(-1).role === 'tool' ? (options.callReward ?? 0) : 0 };
  },
};

/** Grades the last call, and rewards it at once. */
const checked = {
  name: 'checked',
  summary: 'Echo the answer',
  tools: ['echo'],
  generate: ({ random }) => ({ prompt: `Guess ${random.integer(1, 30)}.`, answer: String(random.integer(1, 1e9)) }),
  graded: (turns) => turns.flatMap(({ calls = [] }) => calls).at(-1)?.arguments.key ?? '',
  async reply({ turns, verify }) {
    return { reward: turns.at(-1).role === 'tool' ? (await verify(turns.at(-1).content)).reward : 0 };
  },
};

export default {
  environments: [secret, checked],
  tools: [
    tool('echo', ({ arguments: { key } }) => key),
    tool('broken', () => Promise.reject(new Error('no disk'))),
    tool('stuck', () => new Promise(() => {})),
  ],
  verifiers: [{ name: 'never', summary: 'Always wrong', verify: () => ({ verdict: 'wrong', reward: 0 }) }],
};
