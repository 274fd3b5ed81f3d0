import { spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, expect, test, vi } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { splitThinking } from '../../core/text/thinking.ts';
import { ownExecArgv, ownModule } from '../../infra/own-modules.ts';
import { grade } from '../../verifiers/grade.ts';
import { VerifierPool } from '../../verifiers/pool.ts';
import { checkVerifier, loadCheck, verifiers } from '../../verifiers/registry.ts';
import { temporaryFolder } from '../support/folders.ts';

const folder = temporaryFolder();
const plugin = join(folder, 'plugin.mjs');
writeFileSync(
  plugin,
  `import { appendFileSync, existsSync } from 'node:fs';
  const acts = {
    spin() { for (const end = Date.now() + 30_000; Date.now() < end; ); },
    throw() { throw new Error('no such column'); },
    null: () => null,
    nan: () => ({ verdict: 'correct', reward: NaN }),
    exit: () => process.exit(3),
    dieOnce: (first) => first ? process.kill(process.pid, 'SIGKILL') : acts.pass(),
    pass: () => ({ verdict: 'correct', reward: 1 }),
  };
  export default { verifiers: [
    { name: 'act', summary: '', verify({ response, row: { log } }) {
      const first = log && !existsSync(log);
      if (log) appendFileSync(log, process.pid + '\\n');
      return acts[response](first);
    } },
    { name: 'length', summary: '', verify: async ({ response, options }) =>
      ({ verdict: 'correct', reward: response.length / options.per }) },
  ] };`,
);

const pool = new VerifierPool({ plugins: [plugin], size: 2 });
afterAll(() => pool.close());

const caseOf = (response, row = {}) => ({ response, answer: '7', prompt: [], row });
const processesIn = (log) => (existsSync(log) ? readFileSync(log, 'utf8').split('\n').filter(Boolean) : []);
const isRunning = (pid) => existsSync(`/proc/${pid}`) && !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
const eventually = (check) => vi.waitFor(check, { timeout: 20_000 });

test('verdicts keep their order across batches and concurrent calls', async () => {
  const numbers = Array.from({ length: 700 }, (_, index) => String(index));
  const cases = numbers.map((number) => caseOf(number));
  for (const verdicts of await Promise.all([pool.verify('exact', cases), pool.verify('exact', cases)])) {
    expect(verdicts.map(({ extracted }) => extracted)).toEqual(numbers);
    expect(verdicts.findIndex(({ verdict }) => verdict === 'correct')).toBe(7);
  }
});

test('a throw, null, NaN or exit is an error with its reason, and the next case is unharmed', async () => {
  const cases = ['throw', 'null', 'nan', 'exit', 'pass'].map((act) => caseOf(act));
  expect(await pool.verify('act', cases)).toMatchObject([
    { verdict: 'error', reason: 'act threw: no such column' },
    { verdict: 'error', reason: expect.stringContaining('null') },
    { verdict: 'error', reason: expect.stringContaining('NaN') },
    { verdict: 'error', reason: expect.stringContaining('exit code 3') },
    { verdict: 'correct' },
  ]);
});

test('a synchronous loop is killed, tried once more, and then a timed error', async () => {
  const log = join(folder, 'spin.log');
  const cases = [caseOf('pass'), caseOf('spin', { log }), caseOf('pass')];
  const verdicts = await pool.verify({ name: 'act', timeLimit: 1.5 }, cases);
  expect(verdicts).toMatchObject([{ verdict: 'correct' }, { verdict: 'error', timed: true }, { verdict: 'correct' }]);
  expect(processesIn(log)).toHaveLength(2);
  await eventually(() => expect(processesIn(log).filter(isRunning)).toEqual([]));
});

test('a worker that is killed changes no verdict', async () => {
  const cases = [caseOf('dieOnce', { log: join(folder, 'die.log') })];
  expect(await pool.verify('act', cases)).toEqual([{ verdict: 'correct', reward: 1 }]);
});

test('aborting rejects the call and stops its check', async () => {
  const log = join(folder, 'abort.log');
  const controller = new AbortController();
  const call = pool.verify('act', [caseOf('spin', { log })], controller.signal);
  await eventually(() => expect(processesIn(log)).toHaveLength(1));
  controller.abort(new Error('cancelled'));
  await expect(call).rejects.toThrow('cancelled');
  await eventually(() => expect(processesIn(log).filter(isRunning)).toEqual([]));
});

test.runIf(process.platform === 'linux')('a worker in a loop dies with its parent', async () => {
  const log = join(folder, 'orphan.log');
  const script = join(folder, 'parent.mjs');
  writeFileSync(
    script,
    `const { VerifierPool } = await import(${JSON.stringify(ownModule('verifiers/pool'))});
    await new VerifierPool(${JSON.stringify({ plugins: [plugin] })}).verify('act', ${JSON.stringify([caseOf('spin', { log })])});`,
  );
  const parent = spawn(process.execPath, [...ownExecArgv(), script], { stdio: 'inherit' });
  await eventually(() => expect(processesIn(log).filter(isRunning)).toHaveLength(1));
  parent.kill('SIGKILL');
  await vi.waitFor(() => expect(processesIn(log).filter(isRunning)).toEqual([]), { timeout: 8000 });
});

test('several verifiers give their weighted mean, and one error spoils it', async () => {
  const spec = [
    { name: 'exact', weight: 3 },
    { name: 'length', per: 2 },
  ];
  expect(await pool.verify(spec, [caseOf('<think>long</think>7'), caseOf('12')])).toMatchObject([
    { verdict: 'correct', reward: 0.875, parts: { exact: 1, length: 0.5 }, extracted: '7' },
    { verdict: 'wrong', reward: 0.25 },
  ]);
  expect(await pool.verify(['exact', 'act'], [caseOf('throw')])).toMatchObject([{ verdict: 'error' }]);
});

test('an unknown name, a bad option and a repeated name are input errors', async () => {
  await expect(pool.verify('maths', [caseOf('7')])).rejects.toThrow(InputError);
  await expect(checkVerifier('maths', [])).rejects.toThrow(/no verifier "maths".*math, /);
  await expect(checkVerifier({ name: 'exact', ignorecase: true }, [])).rejects.toThrow(/ignoreCase/);
  await expect(checkVerifier({ name: 'exact', format: 'box' }, [])).rejects.toThrow(/boxed/);
  await expect(checkVerifier({ name: 'exact', format: { pattern: '(' } }, [])).rejects.toThrow(InputError);
  await expect(verifiers([plugin, plugin])).rejects.toThrow(/"act" is defined twice/);
  expect((await verifiers([plugin])).map(({ name }) => name)).toEqual(
    expect.arrayContaining(['exact', 'math', 'choice', 'instructions', 'python', 'javascript', 'sql', 'sudoku', 'act']),
  );
});

test.each([
  [undefined, '<think>\\boxed{7}</think>\\boxed{8}', 'wrong'],
  [undefined, 'so \\boxed{8}</think>\n\n7', 'correct'],
  [undefined, '<think>\\boxed{7}', 'wrong', /never closed/],
  ['boxed', '<think>\\boxed{7}</think>7', 'wrong', /format/],
  [['think', 'boxed'], '\\boxed{7}', 'wrong', /thinking block/],
  [['think', 'tags'], '<think>a</think><answer>7</answer>', 'correct'],
  ['hashes', 'so\n#### 7', 'correct'],
  [{ pattern: '^\\d$' }, '7.', 'wrong', /does not match/],
])('with the format %j, %j is %s', async (format, response, verdict, reason = /^/) => {
  const result = await grade(await loadCheck({ name: 'exact', format }, []), caseOf(response));
  expect(result.verdict).toBe(verdict);
  expect(result.reason ?? '').toMatch(reason);
});

test('nothing in a thinking block reaches the reply', () => {
  const thought = fc.array(fc.oneof(fc.string(), fc.constantFrom('<think>', '</think>', '\n'))).map((x) => x.join(''));
  const holds = fc.property(thought, fc.stringMatching(/^ *\w[\w \n]*$/), (inside, reply) => {
    expect(splitThinking(`${inside}</think>\n${reply}`)).toEqual({ reply, block: 'closed' });
    expect(splitThinking(`${inside}<think>${reply}`)).toEqual({ reply: '', block: 'unclosed' });
  });
  fc.assert(holds, { seed: 1 });
});

test('a plug-in keeps a name that a judged verifier or an environment of episodes has too', async () => {
  const earlier = join(folder, 'earlier.mjs');
  writeFileSync(
    earlier,
    `const verify = () => true, generate = () => ({ prompt: '?', answer: '1' });
    export default {
      verifiers: ['verif', 'products'].map((name) => ({ name, summary: 'Mine', verify })),
      environments: [{ name: 'reveal', summary: 'Mine', generate }],
    };`,
  );
  const mine = (await verifiers([earlier])).filter(({ summary }) => summary.endsWith('Mine'));
  expect(mine.map(({ name }) => name).sort()).toEqual(['products', 'reveal', 'verif']);
});
