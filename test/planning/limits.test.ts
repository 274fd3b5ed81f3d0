import { join } from 'node:path';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { submissionOf } from '../../client/submission.ts';
import { curateSteps } from '../../datasets/curation/settings.ts';
import { environments } from '../../datasets/environments/registry.ts';
import { library } from '../../methods/library.ts';
import { chooseMethods, plannedMethods } from '../../methods/registry.ts';
import { CHECKERS } from '../../methods/strategies/checkers.ts';
import { strategies } from '../../methods/strategies/index.ts';
import { parseRecipe, recipeJsonSchema } from '../../planning/parse-recipe.ts';
import { ourTools } from '../../sampling/episodes/tools.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { verifiers } from '../../verifiers/registry.ts';
import { plan, tinyRecipe } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';

const tiny = join(import.meta.dirname, '../cases/runs/tiny.yaml');

/** The places in a JSON Schema of numbers that lack a limit on either side. A seed may be any whole number. */
function unlimited(schema, place) {
  if (typeof schema !== 'object' || schema === null || place.endsWith('.seed')) return [];
  const limits = [schema.minimum ?? schema.exclusiveMinimum, schema.maximum ?? schema.exclusiveMaximum];
  const isLimited = 'const' in schema || limits.every((limit) => Math.abs(limit) < Number.MAX_SAFE_INTEGER);
  if (['number', 'integer'].includes(schema.type)) return isLimited ? [] : [place];
  // The definitions hold only "any JSON", for values that Temper hands on unread.
  const inner = Object.entries(schema).filter(([key]) => !['definitions', '$defs'].includes(key));
  return inner.flatMap(([key, value]) => unlimited(value, `${place}.${key}`));
}

it('has a limit for every number of a recipe, and of the options of all that it can name', async () => {
  const checkers = Object.entries(CHECKERS).map(([name, options]) => ({ name, options }));
  const owners = [
    ...ourTools,
    ...Object.values(library).flat(),
    ...strategies,
    ...checkers,
    ...(await verifiers([])),
    ...(await environments([])),
  ];
  const inOptions = owners.flatMap(({ name, options }) =>
    options ? unlimited(z.toJSONSchema(options, { io: 'input', unrepresentable: 'any' }), name) : [],
  );
  expect([...unlimited(recipeJsonSchema(), 'recipe'), ...inOptions]).toEqual([]);
});

it.each([
  [{ 'model.init.layers': 1e7 }, /model\.init\.layers: the limit is 1,000 \(got 10000000\)/],
  [{ 'datasets.train.difficulty': 1e6 }, /datasets\.train\.difficulty: the limit is 1,000 /],
  [{ 'stages.rl.samples': 1e9 }, /stages\[1\]\.samples: the limit is 65,536 /],
  [{ 'stages.rl.steps': 1e30 }, /valid:\n {2}stages\[1\]\.steps: the limit is 10,000,000 \(got 1e\+30\)\.$/],
  [{ 'stages.rl.temperature': Number.POSITIVE_INFINITY }, /temperature: .*\(got Infinity\)/],
  [{ 'stages.rl.learningRate': 3e5 }, /learningRate: the limit is 1 /],
  [{ 'stages.rl.prompts': 50_000, 'stages.rl.samples': 50_000 }, /prompts x samples.*limit is 1,000,000/],
  [{ 'model.init.layers': 900, 'model.init.width': 8192 }, /model\.init: .*weights.*limit .* is 2,000,000,000/],
])('refuses %j before anything is sent, and states the limit', async (set, message) => {
  await expect(submissionOf(tiny, set)).rejects.toThrow(message);
});

it.each([
  [{ 'stages.rl.methods': [{ name: 'minibatches', updates: 1e9 }] }, /minibatches: updates: the limit is 1,000,000/],
  [{ 'datasets.test.size': 1e7, 'stages.evaluate.samples': 1000 }, /10,000,000,000 answers.*limit is 100,000,000/],
])('refuses %j in the plan', async (set, message) => {
  await expect(plan(newStore(), { recipe: tinyRecipe(set) })).rejects.toThrow(message);
});

it('lets the numbers of a stored run stand, but no new one pass a limit', () => {
  const stored = parseRecipe(tinyRecipe());
  Object.assign(stored.stages[2], { steps: 1e9 });
  Object.assign(stored.durability, { maxIdleDeaths: 1e9 });
  expect(parseRecipe(structuredClone(stored), stored)).toEqual(stored);
  expect(() => parseRecipe({ ...stored, durability: { maxIdleDeaths: 2e9 } }, stored)).toThrow(
    /maxIdleDeaths: the limit/,
  );
});

it("lets the options of a stored run's curation steps stand", () => {
  const steps = [{ name: 'verifier-audit', size: 1e15 }];
  expect(curateSteps({ data: 'train', decontaminate: [], steps })).toEqual(steps);
});

it("lets the options of a stored run's methods stand", () => {
  const settings = { kind: 'rl', methods: [{ name: 'truncated-is', cap: 1e9 }] };
  expect(plannedMethods(settings, [])[0].options).toEqual({ cap: 1e9, level: 'token', mask: false });
  expect(() => chooseMethods(settings, [])).toThrow(/cap: the limit is 1,000,000/);
});

it('refuses a store that cannot be written to, in the plan', async () => {
  // Under a file, since permissions would not stop root.
  const planning = plan(new FolderStore(join(tiny, 'store')), { recipe: tinyRecipe() });
  await expect(planning).rejects.toMatchObject({
    name: 'InputError',
    message: expect.stringMatching(/^Cannot write to the store/),
  });
});
