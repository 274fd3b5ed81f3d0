import { expect, it } from 'vitest';
import { chooseMethods } from '../../methods/registry.ts';
import { plan, tinyRecipe } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';

const chosen = (methods) => chooseMethods({ kind: 'rl', methods }, []).map(({ method }) => method.name);

it.each([
  [['dapo', 'rloo'], 'dapo clip-higher dynamic-sampling overlong-penalty rloo'],
  [['dr-grpo', 'dual-clip', 'clip-higher'], 'dr-grpo constant-mean dual-clip clip-higher'],
  [['gspo', 'minibatches'], 'gspo sequence-mean minibatches'],
])('%j combine', (methods, names) => expect(chosen(methods).join(' ')).toBe(names));

it.each([
  ...['grpo', 'reinforce++', 'pass-k', 'bv-blend'].map((name) => [
    ['noise-correction', name],
    /standardising.*cancels/,
  ]),
  ...['rloo', 'dr-grpo'].map((name) => [[name, 'noise-correction'], /reduces the correction to a constant/]),
  [['rl-zvp', 'dynamic-sampling'], /discards the groups with equal rewards/],
  [['dapo', 'rl-zvp'], /dynamic-sampling \(part of dapo\): dynamic sampling discards/],
  [['dapo', 'bv-blend'], /discards the groups with equal rewards/],
  ...['nsr', 'noise-correction', 'bv-blend', 'reinforce++'].map((name) => [
    ['rl-zvp', name],
    /both decide what a group/,
  ]),
  ...['rl-zvp', 'ace', 'truncated-is', 'dual-clip'].map((name) => [[name, 'direct-opd'], /does not read a sampled/]),
  [['confidence-reward', 'srl'], /keeps only the verdict/],
  [['dual-clip', 'gspo'], /one ratio for a whole answer/],
  [['dual-clip', 'cispo'], /caps the ratio itself/],
  [['cppo', 'truncated-is'], /would count twice/],
  [['confidence-reward', 'nsr'], /would penalise correct ones/],
  ...['nsr', 'noise-correction'].map((name) => [['rlcr', name], /rewards of 0 and 1/]),
  [['rlcr', 'confidence-reward'], /both replace the reward/],
  [['c3po', 'dr-grpo'], /both replace the aggregate/],
  [[{ name: 'nsr', positive: 0, negative: 0 }], /cannot both be 0/],
  [[{ name: 'noise-correction', falsePositives: 0.8 }], /add up to less than 1/],
])('%j is refused', (methods, reason) => expect(() => chosen(methods)).toThrow(reason));

it.each([
  [{ 'stages.rl.methods': [{ name: 'pass-k', k: 8 }] }, /Keep k below samples/],
  [{ 'stages.rl.methods': [{ name: 'reinforce++', baseline: true }], 'stages.rl.samples': 1 }, /Raise samples/],
  [{ 'stages.distill.methods': [{ name: 'kl', estimator: 'k1' }] }, /Use k2 or k3/],
])('the plan refuses %j', (set, reason) =>
  expect(plan(newStore(), { recipe: tinyRecipe(set) })).rejects.toThrow(reason),
);
