import { expect, test } from 'vitest';
import { exact } from '../../verifiers/exact.ts';
import { caller } from './text-support.ts';

const check = caller(exact);

test.each([
  'a cat',
  ' a cat.\n',
  'Not \\boxed{a dog} but \\boxed{a cat}',
  '<answer>\\boxed{a cat}</answer>',
  'So:\n#### a cat',
])('accepts %j', (response) =>
  expect(check('a cat', response)).toEqual({ verdict: 'correct', reward: 1, extracted: 'a cat' }),
);

test.each(['A cat', 'a  cat', 'It is a cat', '\\boxed{a cat} \\boxed{a', '#### a cat\nis a heading', ''])(
  'rejects %j',
  (response) => expect(check('a cat', response).verdict).toBe('wrong'),
);

test('ignores case on request, and cannot check an empty gold answer', () => {
  expect(check('a cat', 'A Cat', { ignoreCase: true }).verdict).toBe('correct');
  expect(check('', '').verdict).toBe('error');
});
