import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { readTranscript } from '../../../core/text/transcript.ts';
import { calculate } from '../../../datasets/tools/calculator.ts';
import { withTurnCredit } from '../../../methods/advantages/turn-credit.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { verifyInProcess } from '../../support/shortcuts.ts';
import { PLUGIN, scriptedEpisodes } from './support.ts';

verifyInProcess();

const observed = ({ text }) =>
  readTranscript(text).flatMap(({ role, content }) => (role === 'assistant' ? [] : content));
const tag = (name, inside) => `<${name}>${typeof inside === 'string' ? inside : JSON.stringify(inside)}</${name}>`;

function fileOf(rows) {
  const path = join(temporaryFolder(), 'rows.jsonl');
  writeFileSync(path, rows.map((row) => JSON.stringify(row)).join('\n'));
  return path;
}
const sums = (more) =>
  scriptedEpisodes(
    { path: fileOf([{ question: 'Six sevens?', answer: '42' }]), verifier: 'math', ...more },
    { plugins: [PLUGIN] },
  );

describe('an episode', () => {
  it('keeps the tokens that were sampled, however they are split, and trains those alone', async () => {
    const { chat, played } = await sums({ tools: ['calculator'] });
    const said = `the theory is in there ${tag('calculator', '6*7')}`;
    const odd = [...said].flatMap((character) => chat.encode(character));
    expect(odd).not.toEqual(chat.encode(said));
    const temperature = [...odd.map(() => 1), 1, 0.5];
    const { tokens, positions, requests, text, verdict } = await played([odd, '42'], { temperature });
    const [end] = chat.stopTokens;
    expect(positions.map((position) => tokens[position])).toEqual([...odd, end, ...chat.encode('42'), end]);
    for (const { prefix } of requests) expect(tokens.slice(0, prefix.length)).toEqual(prefix);
    expect(chat.decode(requests[1].prefix)).toContain('<result>42</result>');
    expect(requests[1].temperature[0]).toBe(0.5);
    expect(requests[1].seed).not.toBe(requests[0].seed);
    expect(text).toBe('the theory is in there\n[call] calculator {"expression":"6*7"}\n[tool] 42\n[assistant] 42');
    expect(verdict.verdict).toBe('correct');
  });

  it('keeps to its limits, and is never graded on what a tool said', async () => {
    const { played } = await sums({
      tools: ['echo'],
      episode: { maxTurns: 2, maxCalls: 2, observationLength: 45, turnTokens: 150 },
    });
    const answer = tag('echo', '#### 42');
    const outOfTurns = await played([answer, answer]);
    expect([observed(outOfTurns), outOfTurns.verdict.verdict]).toEqual([['#### 42'], 'wrong']);
    expect(observed(await played([answer.repeat(3), '']))).toEqual([
      '#### 42',
      '#### 42',
      expect.stringContaining('first 2'),
    ]);
    expect(observed(await played([tag('echo', `${'a'.repeat(30)}${'z'.repeat(30)}`), '']))[0]).toMatch(
      /^a{20} \.\.\. z{20}$/,
    );
    expect(await played(['7'.repeat(200)])).toMatchObject({ stop: 'length', turns: [{ length: 150 }] });

    const whole = await played([answer, '42']);
    const promptLength = whole.requests[0].prefix.length;
    for (let maxTokens = 1; maxTokens < whole.tokens.length - promptLength; maxTokens++) {
      const { stop, tokens, positions } = await played([answer, '42'], { maxTokens });
      expect([stop, tokens.length <= promptLength + maxTokens, positions.at(-1)]).toEqual([
        'length',
        true,
        tokens.length - 1,
      ]);
    }
  });

  it("answers the model's mistakes, and gives an error for a tool's", async () => {
    const { played } = await sums({ tools: ['echo', 'broken', 'stuck'], episode: { timeLimit: 0.05 } });
    const recovered = await played(['<echo>1', '42']);
    expect([observed(recovered)[0], recovered.verdict.verdict]).toEqual([
      expect.stringContaining('cannot be read'),
      'correct',
    ]);
    expect((await played([tag('broken', '')])).verdict).toEqual({
      verdict: 'error',
      reward: 0,
      reason: 'the tool broken threw: no disk',
    });
    expect((await played([tag('stuck', '')])).verdict).toMatchObject({ verdict: 'error', timed: true });
    expect((await played(['7\n[error] I give up'])).verdict.verdict).toBe('wrong');
  });
});

it("a turn's reward moves that turn's advantages alone, against the same turn of the others", () => {
  const episode = (rewards, verdict = 'wrong') => ({
    verdict: { verdict },
    turns: rewards.map((reward) => ({ length: 2, reward })),
    columns: { advantage: rewards.flatMap(() => [10, 10]) },
  });
  const trajectories = [episode([1, 0, 4]), episode([0, undefined]), episode([100], 'error')];
  expect(withTurnCredit([{ trajectories }])[0].trajectories.map(({ columns }) => columns.advantage)).toEqual([
    [10.5, 10.5, 10, 10, 12, 12],
    [9.5, 9.5, 10, 10],
    [10, 10],
  ]);
});

describe('tools', () => {
  it.each(
    Object.entries({
      '123456789012345678*1000001': '123456912469134690345678',
      '-2^2 + 2**3**2 - (7 % 4) / 2': '506.5',
      '0.1+0.2': '0.3',
      '1/3*3': '1',
      'sqrt(2)': '1.4142135623731',
      '1/0': 'Error: the result is undefined or too large',
      '9^9^9^9': 'Error: the result is undefined or too large',
      '7^222 % 10': 'Error: % is exact only to 100 digits',
      '2 +': 'Error: the expression is incomplete',
      'process.exit(1)': 'Error: unexpected process',
      '1,000': 'Error: unexpected ,',
    }),
  )('the calculator gives %s as %s', (expression, result) => expect(calculate(expression)).toBe(result));

  it('python runs in the sandbox, and repeats', async () => {
    const { played } = await sums({ tools: ['python'] });
    const chancy = 'import random\nrandom.random(), object()';
    const programs = [
      'x = 6\nx * 7',
      'print(1)\n1 / 0',
      `open(${JSON.stringify(PLUGIN)})`,
      'while 1: print("x" * 9999)',
      chancy,
      chancy,
    ];
    const results = observed(await played([programs.map((code) => tag('python', code)).join(''), '42']));
    expect(results.slice(0, 4)).toEqual([
      '42',
      '1\nZeroDivisionError: division by zero',
      expect.stringMatching(/^FileNotFoundError/),
      'Error: over the limit of 1 MB of output',
    ]);
    expect(results[4]).toMatch(/^\(0\.\d+, <object/);
    expect(results[5]).toBe(results[4]);
  });

  it('search reads a folder that the worker allows, and no link out of it', async () => {
    const [folder, outside] = [join(temporaryFolder(), 'corpus'), fileOf([{ text: 'private' }])];
    mkdirSync(folder);
    writeFileSync(join(folder, 'Otters.md'), `${'They swim. '.repeat(80)}Otters eat urchins.`);
    writeFileSync(join(folder, 'more.jsonl'), '{"title": "Herons", "text": "Herons eat fish."}');
    const path = fileOf([{ question: 'What do otters eat?', answer: 'urchins', supporting: ['Otters'] }]);
    const spec = { path, episode: { env: 'search-qa-env' }, tools: [{ name: 'search', folder, results: 1 }] };
    const { played } = await scriptedEpisodes(spec, { allow: [path, folder] });
    const episode = await played([
      tag('search', 'fish'),
      tag('search', 'urchins'),
      tag('search', 'urchins'),
      'Urchins',
    ]);
    expect(observed(episode).slice(0, 2)).toEqual([
      '[Herons] Herons eat fish.',
      expect.stringMatching(/^\[Otters\] They .{200,400}urchins\.$/),
    ]);
    expect([episode.rewards, episode.verdict.verdict]).toEqual([[0, 0.5, 0, 0], 'correct']);
    await expect(scriptedEpisodes({ ...spec }, { allow: [path] })).rejects.toThrow(/outside what this worker may read/);
    symlinkSync(outside, join(folder, 'link.jsonl'));
    await expect(scriptedEpisodes({ ...spec }, { allow: [path, folder] })).rejects.toThrow(
      /outside what this worker may read/,
    );
  });

  it('a wrong name or option is refused, with the fix', async () => {
    await expect(sums({ tools: ['calculater'] })).rejects.toThrow(/no tool "calculater".*calculator/);
    await expect(sums({ tools: [{ name: 'python', cpu: 1 }] })).rejects.toThrow(/options: cpuSeconds/);
    await expect(sums({ episode: { env: 'sudoku' } })).rejects.toThrow(/has no episodes/);
  });
});

describe('environments', () => {
  const levels = { products: [0, 10], 'search-qa-env': [0, 4], 'api-trace-env': [0, 1, 2, 3], reveal: [3] };
  it.each(Object.entries(levels))('%s plays out as its traces say, and they are correct', async (env, difficulties) => {
    for (const difficulty of difficulties) {
      const { chat, tasks, played, verdictOf } = await scriptedEpisodes({
        env,
        difficulty,
        size: env === 'reveal' ? 1 : 4,
      });
      for (const task of tasks) {
        const segments = chat.turns.segments(task.prompt, task.traces[0]);
        const script = segments.flatMap(({ tokens, trained }) => (trained ? [tokens.slice(0, -1)] : []));
        const { text, tokens, verdict } = await played(script, { task });
        expect([text, verdict.verdict]).toEqual([task.traces[0], 'correct']);
        expect(tokens).toEqual([...chat.promptTokens(task.prompt), ...chat.responseTokens(task.prompt, text)]);
        expect((await verdictOf(task, 'Done.')).verdict).toBe('wrong');
      }
    }
  });

  it("have their replies' checks verified as they are given, whatever part of an episode is graded", async () => {
    const { played } = await sums({ episode: { env: 'checked' } });
    expect((await played([tag('echo', '42'), ''])).rewards).toEqual([1, 0]);
  });

  it('api-trace-env grades the calls that were made, their arguments and their order', async () => {
    const moves = ['review', 'done'].map((status) => ({ name: 'move_ticket', arguments: { key: 'T-1', status } }));
    const path = fileOf([
      { prompt: 'Finish T-1.', tickets: [{ key: 'T-1', title: 'A', status: 'started' }], calls: moves },
    ]);
    const { played } = await scriptedEpisodes({ path, episode: { env: 'api-trace-env' } });
    const [review, done] = moves.map((call) => tag(call.name, call.arguments));
    const read = tag('get_ticket', 'T-1');
    const right = await played([review, read, done, 'Done.']);
    expect([JSON.parse(observed(right)[1]).status, right.verdict.verdict]).toEqual(['review', 'correct']);
    const reversed = await played([done + review, '']);
    expect([observed(reversed)[0], reversed.verdict.reward]).toEqual([expect.stringContaining('cannot go'), 0.5]);
    const surplus = await played([review + done + tag('move_ticket', { key: 1 }), '']);
    expect([observed(surplus)[2], surplus.verdict.reward]).toEqual([expect.stringContaining('bad arguments'), 2 / 3]);
    expect((await played([right.text])).verdict.reward).toBe(0);
  });

  it('reveal rewards valid tests and better code, hides its own tests, and grades the last code', async () => {
    const row = { text: 'Write twice(x).', code: 'def twice(x): return 2 * x', test_list: ['assert twice(55) == 110'] };
    const path = fileOf([row]);
    const { played } = await scriptedEpisodes({ path, template: '{{text}}', episode: { env: 'reveal' } });
    const longer = fileOf([{ ...row, test_list: ['assert twice(1) == 2', ...row.test_list] }]);
    const [{ prompt }] = (await scriptedEpisodes({ path: longer, episode: { env: 'reveal' } })).tasks;
    expect(prompt[0].content).toMatch(/twice\(1\) == 2$/);
    const code = (body) => `\`\`\`python\ndef twice(x): return ${body}\n\`\`\``;
    const revised = await played([
      code('x * x'),
      'assert twice(3) == 6',
      code('x + x'),
      'assert twice(3) == 6\nassert True',
    ]);
    expect([revised.rewards, revised.verdict.verdict]).toEqual([[0, 1, 1, 0.5], 'correct']);
    expect(observed(revised)[1]).toMatch(/^1 of 1 tests failed:\nassert twice\(3\) == 6/);
    expect(revised.text).not.toContain('110');
    const spoilt = await played([code('x + x'), 'assert twice(3) == 7', code('7'), 'assert twice(3) == 7']);
    expect([spoilt.rewards, spoilt.verdict.verdict]).toEqual([[1, 0, -1, 0], 'wrong']);
  });
});
