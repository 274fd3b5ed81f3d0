import { expect, it, vi } from 'vitest';
import { allMethods } from '../../methods/registry.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { cases, methodTests } from './every-method.ts';

vi.mock('../../verifiers/pool.ts', () => import('../support/in-process-pool.ts'));
vi.mock('../../report/files.ts', () => ({ REPORT_FILE: 'report.html', reportFiles: async () => ({}) }));

doFileWorkInline();

it('has no case for a method that does not exist', () => {
  expect(allMethods([]).map(({ name }) => name)).toEqual(expect.arrayContaining(Object.keys(cases)));
});

methodTests(allMethods([]));
