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

test.each([
  ['St. Louis', 'The answer is St. Louis. It lies on the river.', 'correct'],
  ['No', 'The answer is No. 91 is 7 times 13.', 'correct'],
  ['No', 'The answer is No, 91 is 7 times 13.', 'correct'],
  ['No', 'The answer is No, or it may be yes.', 'wrong'],
  ['No', "The answer is 'No'.", 'correct'],
  ["'1'", "The answer is '1'.", 'correct'],
  ["'1'", 'The answer is 1.', 'wrong'],
  ['A', 'The answer is A*.', 'wrong'],
  ['1 2 3\n4 5 6', 'Answer:\n1 2 3\n4 5 6', 'correct'],
  ['Foo.\nAnswer: x', 'Foo.\nAnswer: x', 'correct'],
  ['Foo.\nAnswer: x', 'Answer: x', 'wrong'],
  ['1 2 3', 'Answer:\n1 2 3\n4 5 6', 'wrong'],
  ['Yes', 'The answer is Yes. No.', 'wrong'],
  ['Paris', 'The answer is Paris, Texas.', 'wrong'],
])('for %j, %j is %s', (gold, response, verdict) => expect(check(gold, response).verdict).toBe(verdict));
