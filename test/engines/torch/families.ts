import { cpSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { exportRef } from '../../../cli/export/export.ts';
import { InputError } from '../../../core/errors.ts';
import { pythonFolder } from '../../../engines/torch/python.ts';
import { runProgram } from '../../../infra/toolchain/programs.ts';
import { FolderStore } from '../../../store/folder-store.ts';
import { resolveModel } from '../../../store/log/aliases.ts';
import { ModelLinks } from '../../../store/model-links.ts';
import { editJson, tinyModel } from '../../models/support.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { runInProcess, tinyRecipe } from '../../support/pipeline.ts';
import { ADAM, accumulate, continued, expectScoresClose, opened, readTensors, saved } from '../conformance/fixtures.ts';
import { kernelTests } from './kernels.ts';
import { python, SLOTS, subjectOf } from './support.ts';

const PACKED =
  'gemma gemma3_text gpt2 llama mistral mixtral olmo2 olmo3 phi phi3 qwen2 qwen3 qwen3_moe smollm3 starcoder2';
const FAMILIES = [...PACKED.split(' '), 'gemma2', 'bloom', 'gpt_neox', 'lfm2', 'mamba'];
const TEXT_FILES = ['tokenizer.json', 'tokenizer_config.json', 'chat_template.jinja', 'generation_config.json'];

const score = (engine, name, sequences) => engine.learner.score({ model: { name }, sequences, microBatch: 8 });

/** Families that only this engine runs. */
export function familyTests(subject) {
  let root: string;
  beforeAll(async () => {
    root = mkdtempSync(join(tmpdir(), 'temper-families-'));
    const script = fileURLToPath(new URL('families.py', import.meta.url));
    const made = await runProgram(python, [script, root], { env: { PYTHONPATH: pythonFolder } });
    expect(JSON.parse(made).sort()).toEqual(FAMILIES.toSorted());
  });
  afterAll(() => rmSync(root, { recursive: true }));
  const fixture = (family) => {
    const folder = join(root, family);
    return { folder, ...JSON.parse(readFileSync(join(folder, 'reference.json'), 'utf8')) };
  };
  const withTokenizer = async (family) => {
    const [folder, donor] = [temporaryFolder(), await tinyModel({})];
    cpSync(join(root, family), folder, { recursive: true });
    for (const name of TEXT_FILES) cpSync(join(donor, name), join(folder, name));
    return folder;
  };

  describe.skipIf(process.platform !== 'linux')('for a GPU', () =>
    kernelTests(() => PACKED.split(' ').map((family) => join(root, family))),
  );

  test.each(FAMILIES)(
    "%s: scores as transformers does, samples as it scores, and saves its files' names",
    async (family) => {
      const { folder, sequences, scores } = fixture(family);
      const engine = await opened(subject, { policy: { folder, train: {} }, loaded: { folder, train: {} } });
      expectScoresClose(await score(engine, 'policy', sequences), scores, 1e-4);

      const prefixes = [sequences[0].tokens, [5, 6], [7, 8]];
      const asked = { count: 2, temperature: 1, stopTokens: [], seed: 1 };
      const requests = prefixes.map((prefix, i) => ({ ...asked, prefix, maxTokens: 4 + 3 * i }));
      const completions = (await engine.sampler.sample({ models: [{ name: 'policy' }], requests })).flat();
      const sampled = completions.map(({ tokens }, i) => continued(prefixes[i >> 1], tokens));
      expectScoresClose(completions, await score(engine, 'policy', sampled), 2e-4);

      await accumulate(engine, sequences, { weigh: (_, { logprobs }) => logprobs.map(() => 1) });
      await engine.learner.step('policy', { ...ADAM, learningRate: 1e-3 });
      const trained = await score(engine, 'policy', sequences);
      const total = (all) => all.flatMap(({ logprobs }) => logprobs).reduce((sum, each) => sum + each);
      expect(total(trained)).toBeGreaterThan(total(scores) + 0.1);
      const { files } = await saved(engine);
      const shapes = async (file) => new Map([...(await readTensors(file))].map(([name, { shape }]) => [name, shape]));
      expect(await shapes(files.weights)).toEqual(await shapes(join(folder, 'model.safetensors')));
      await engine.learner.load('loaded', files);
      expect(await score(engine, 'loaded', sequences)).toEqual(trained);
    },
  );

  test.each(PACKED.split(' '))(
    '%s: samples in slots as it scores, to the same bits alone and in company',
    async (family) => {
      const { folder, sequences } = fixture(family);
      const engine = await opened(subjectOf(SLOTS), { policy: { folder } });
      const models = [{ name: 'policy' }];
      expect(engine.sampler.slotsFor(models)).toBe(SLOTS.slots);
      const prefixes = [sequences[2].tokens, [5], sequences[0].tokens];
      const asked = { count: 3, temperature: 1, stopTokens: [], seed: 1 };
      const requests = prefixes.map((prefix, i) => ({ ...asked, prefix, maxTokens: 20 - 7 * i }));
      const groups = await engine.sampler.sample({ models, requests });
      const sampled = groups.flatMap((group, i) => group.map(({ tokens }) => continued(prefixes[i], tokens)));
      expectScoresClose(groups.flat(), await score(engine, 'policy', sampled), 2e-4);
      const alone = [requests[2], requests[0]].map((request) => ({ ...request, count: 1, first: 2 }));
      expect(await engine.sampler.sample({ models, requests: alone })).toEqual([[groups[2][2]], [groups[0][2]]]);
    },
  );

  test('a plain family is sampled in batches, even where there are slots', async () => {
    const { folder } = fixture('mamba');
    const engine = await opened(subjectOf(SLOTS), { policy: { folder } });
    const models = [{ name: 'policy' }];
    expect(engine.sampler.slotsFor(models)).toBeUndefined();
    const request = { prefix: [5, 6], count: 1, maxTokens: 4, temperature: 1, stopTokens: [], seed: 1 };
    const [completions] = await engine.sampler.sample({ models, requests: [request] });
    expectScoresClose(completions, await score(engine, 'policy', [continued([5, 6], completions[0].tokens)]), 2e-4);
  });

  test.each([
    ['gemma3_text', { lora: { rank: 2 } }],
    ['gpt_neox', {}],
  ])('%s, %j: goes through every stage, and its export is the trained model', async (family, set) => {
    const model = await withTokenizer(family);
    const store = new FolderStore(temporaryFolder());
    const short = { 'stages.distill.steps': 4, 'stages.rl.steps': 2, 'stages.rl.prompts': 2, 'stages.rl.samples': 2 };
    const recipe = tinyRecipe({ ...short, ...set, model, engine: { kind: 'torch' } });
    const result = await runInProcess(store, recipe, { allow: [model] });
    expect(result.status).toBe('completed');
    const ref = 'run:tiny/rl';
    const out = join(temporaryFolder(), 'out');
    const log = vi.spyOn(console, 'log').mockReturnValue();
    onTestFinished(() => log.mockRestore());
    await exportRef(ref, out, { store: store.location, dtype: 'fp32', check: false });
    const stored = await new ModelLinks(store, temporaryFolder()).folder((await resolveModel(store, ref)).model.files);
    const engine = await opened(subject, { stored: { folder: stored }, exported: { folder: out } });
    const { sequences, scores } = fixture(family);
    const exported = await score(engine, 'exported', sequences);
    expectScoresClose(exported, await score(engine, 'stored', sequences), 1e-4);
    expect(() => expectScoresClose(exported, scores, 0.05)).toThrow(/logprobs: expected .* to be less than 0.05/);
  });

  test('the plan refuses such a family for a stage on tfjs, and names the way out', async () => {
    const model = await withTokenizer('mistral');
    const recipe = tinyRecipe({ model, engine: { kind: 'torch' }, 'stages.evaluate.engine': { kind: 'tfjs' } });
    await expect(runInProcess(new FolderStore(temporaryFolder()), recipe, { allow: [model] })).rejects.toThrow(
      /mistral is not supported.* stage evaluate .*kind: torch/,
    );
  });

  test.each([
    [{ model_type: 'made-up', auto_map: { AutoConfig: 'own.Config' } }, /without remote code/],
    [{ num_hidden_layers: 3 }, /calls for a tensor model.layers.2/],
    [{ intermediate_size: 32 }, /calls for a tensor model.layers.0.mlp/],
  ])('refuses a config with %j', async (change, message) => {
    const folder = await withTokenizer('mistral');
    editJson(join(folder, 'config.json'), change);
    const failure = await (await subject.create()).open('bad', { folder }).catch((error) => error);
    expect(failure).toBeInstanceOf(InputError);
    expect(failure.message).toMatch(message);
  });
}
