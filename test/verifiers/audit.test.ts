import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from 'commander';
import { expect, test, vi } from 'vitest';
import { register } from '../../cli/commands/audit.ts';
import { auditVerifier } from '../../verifiers/audit.ts';
import { grade } from '../../verifiers/grade.ts';
import { loadCheck } from '../../verifiers/registry.ts';
import { temporaryFolder } from '../support/folders.ts';

const tasksOf = (...answers) => answers.map((answer, i) => ({ id: `t${i}`, prompt: [], answer, traces: [], row: {} }));

async function auditOf(name, tasks) {
  const check = await loadCheck({ name }, []);
  const verify = (cases) => Promise.all(cases.map(({ task, response }) => grade(check, { ...task, response })));
  return auditVerifier(tasks, verify, name);
}

test.each([
  ['math', ['12345', '-7', '0', '\\frac{2}{3}', '(1, 2]', 'x^2+1', '\\text{odd}', '10,\\!500', '1, 2']],
  ['exact', ['stressed', '3 1 2']],
  ['choice', ['A', 'D']],
])('%s passes its audit', async (name, answers) => {
  const audit = await auditOf(name, tasksOf(...answers));
  expect(audit).toMatchObject({ tasks: answers.length, examples: [], affected: [], errors: 0 });
  expect(audit.kinds['own answer'].cases).toBe(answers.length);
});

test('finds the faults of a verifier that looks for the gold text anywhere', async () => {
  const verify = async (cases) =>
    cases.map(({ task, response }) => ({ verdict: response.includes(task.answer) ? 'correct' : 'wrong', reward: 0 }));
  const audit = await auditVerifier(tasksOf('1200', '31', '41', '51'), verify, 'math');
  expect(audit.kinds['several answers']).toEqual({ cases: 4, falseRejections: 0, falseAcceptances: 4, errors: 0 });
  expect(audit.kinds['thousands separators']).toEqual({ cases: 1, falseRejections: 1, falseAcceptances: 0, errors: 0 });
  expect(audit.examples.filter(({ kind }) => kind === 'several answers')).toHaveLength(3);
  expect(audit).toMatchObject({ affected: ['t0', 't1', 't2', 't3'], uncheckable: [] });
});

test('names the tasks that cannot be checked, apart from those with a wrong solution', async () => {
  const tasks = tasksOf('4', '\\oint_C F', '5');
  tasks[2].traces = ['So it is \\boxed{6}.'];
  expect(await auditOf('math', tasks)).toMatchObject({
    affected: ['t1', 't2'],
    uncheckable: ['t1'],
    falseRejections: 1,
  });
  expect(await auditOf('instructions', tasksOf(''))).toMatchObject({ errors: 1, uncheckable: ['t0'] });
});

test('for code, tries the reference solution and an empty one', async () => {
  const tasks = [{ ...tasksOf('')[0], traces: ['def f(): return 1'] }];
  const passAll = async (cases) => cases.map(() => ({ verdict: 'correct', reward: 1 }));
  const audit = await auditVerifier(tasks, passAll, 'python');
  expect(Object.keys(audit.kinds)).toEqual(['own solution', 'fenced', 'empty']);
  expect(audit).toMatchObject({ falseAcceptances: 1, uncheckable: ['t0'] });
});

test('the command reads a file and prints the audit', async () => {
  const file = join(temporaryFolder(), 'sums.csv');
  writeFileSync(file, 'id,question,answer\ngood,What is 2+2?,4\nbad,What is the flux?,\\oint_C F\n');
  const log = vi.spyOn(console, 'log').mockImplementation(() => {});
  const run = async (...args) => {
    const program = new Command();
    register(program);
    await program.parseAsync(['verifier-audit', file, '--verifier', ...args], { from: 'user' });
    return log.mock.lastCall[0];
  };
  const audit = JSON.parse(await run('math', '--option', 'format=boxed', '--json'));
  expect(audit).toMatchObject({ tasks: 2, affected: ['bad'] });
  expect(await run('math')).toMatch(
    /bad \(another answer\): error on .*\n1 of 2 tasks are affected; 1 cannot be checked\.$/s,
  );
  await expect(run('maths')).rejects.toThrow(/no verifier "maths"/);
  log.mockRestore();
});
