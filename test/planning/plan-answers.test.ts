import { join } from 'node:path';
import { expect, test } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { packageRoot } from '../../infra/own-modules.ts';
import { readRecipeFile } from '../../infra/recipe-files.ts';
import { makePlan } from '../../planning/make-plan.ts';
import { parseRecipe } from '../../planning/parse-recipe.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { anything, folderWith, jsonl } from '../datasets/files.ts';
import { temporaryFolder } from '../support/folders.ts';

const host = { store: new FolderStore(temporaryFolder()), access: anything, plugins: [], webhooks: [] };
const planOf = async (recipe) => (await makePlan(parseRecipe(recipe), { ...host, scratch: temporaryFolder() })).plan;
const caseOf = (file) => readRecipeFile(join(packageRoot, 'test/cases', file));

function recipeOn(rows, spec = {}, stage = { kind: 'evaluate', data: ['problems'] }, files = {}) {
  const path = join(folderWith({ 'dev.jsonl': jsonl(rows), ...files }), 'dev.jsonl');
  return {
    model: { init: { layers: 1, width: 16, heads: 2 } },
    datasets: { problems: { path, ...spec } },
    stages: [stage],
  };
}

test('a dataset with no answers for its verifier is refused, until their column is named', async () => {
  const recipe = await caseOf('runs/noans.yaml');
  const error = await planOf(recipe).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(/datasets\.train.*question, result.*columns\.answer/s);
  recipe.datasets.train.columns = { answer: 'result' };
  expect((await planOf(recipe)).datasets.train.spec.verifier).toBe('math');
});

test.each([
  ['choice', /not the letter/],
  ['instructions', /instruction_id_list/],
  ['countdown', /numbers/],
])('so is one that lacks what %s needs', async (verifier, reason) => {
  await expect(planOf(recipeOn([{ question: 'Q', answer: '12' }], { verifier }))).rejects.toThrow(reason);
});

test('a stage that grades nothing needs no answers', async () => {
  const { stages } = await planOf(
    recipeOn([{ question: 'Q' }], {}, { kind: 'curate', data: 'problems', steps: ['duplicates'] }),
  );
  expect(stages.at(-1).settings.kind).toBe('curate');
});

test('an algebraic first answer does not give the dataset to exact', async () => {
  expect((await planOf(await caseOf('algebra-gets-exact/recipe.yaml'))).datasets.test.spec.verifier).toBe('math');
});

test.runIf(process.platform === 'linux')("Spider's databases are found, and pinned", async () => {
  const rows = [{ db_id: 'shop', question: 'Q', query: 'SELECT 1', sql: { select: [] } }];
  const { datasets, folders } = await planOf(recipeOn(rows, {}, undefined, { 'database/shop/shop.sqlite': '' }));
  expect(datasets.problems.spec.verifier).toEqual({ name: 'sql', folder: expect.stringMatching(/database$/) });
  expect(folders.problems).toBeDefined();
  await expect(planOf(recipeOn(rows))).rejects.toThrow(/option folder is needed/);
});
