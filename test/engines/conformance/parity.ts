import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Access } from '../../../infra/access.ts';
import { readArchitecture } from '../../../models/architecture.ts';
import { fetchModel, pinModel } from '../../../models/sources/source.ts';
import { adapterConfig, adapterConfigFile, adapterWeightsFile } from '../../../models/weights/adapter.ts';
import { temporaryFolder } from '../../support/folders.ts';
import {
  accumulate,
  expectScoresClose,
  expectTensorsClose,
  FAMILIES,
  fixture,
  opened,
  parityFolder,
  pendingGradient,
  readTensors,
  type Subject,
  saved,
} from './fixtures.ts';

const score = (engine, sequences, model = {}) =>
  engine.learner.score({ model: { name: 'policy', ...model }, sequences, microBatch: 8 });

/** Against transformers, PEFT and torch.optim.AdamW in fp32. */
export function parityTests(subject: Subject) {
  test.each([...FAMILIES, 'gpt2-untied', 'rope-linear', 'rope-llama3', 'rope-yarn'])('%s: logprobs', async (name) => {
    const { folder, sequences, scores } = fixture(name);
    expectScoresClose(await score(await opened(subject, { policy: { folder } }), sequences), scores, 1e-4);
  });

  test.each(FAMILIES)('%s: the gradient of every weight', async (name) => {
    const { folder, sequences } = fixture(name);
    const engine = await opened(subject, { policy: { folder, train: {} } });
    await accumulate(engine, sequences);
    const expected = await readTensors(join(folder, 'full/gradients.safetensors'));
    const actual = await pendingGradient(engine);
    expectTensorsClose(actual, expected, 1e-4);
  });

  test.each(FAMILIES)('%s: LoRA logprobs and gradients', async (name) => {
    const { folder, sequences, scores, lora } = fixture(name);
    const engine = await opened(subject, { policy: { folder, train: { lora: { ...lora.settings, seed: 1 } } } });
    expectScoresClose(await score(engine, sequences), scores, 1e-4);
    await engine.learner.load('policy', { weights: join(folder, 'lora/adapter.safetensors') });
    expectScoresClose(await score(engine, sequences), lora.scores, 1e-4);
    expectScoresClose(await score(engine, sequences, { adapter: false }), scores, 1e-4);
    await accumulate(engine, sequences);
    const expected = await readTensors(join(folder, 'lora/gradients.safetensors'));
    expectTensorsClose(await pendingGradient(engine), expected, 1e-4);
  });

  test.each(['llama-biases', 'gpt2'])('%s: an adapter in the folder is applied', async (name) => {
    const { folder: base, sequences, lora } = fixture(name);
    const folder = temporaryFolder();
    cpSync(base, folder, { recursive: true });
    cpSync(join(base, 'lora/adapter.safetensors'), join(folder, adapterWeightsFile));
    const config = adapterConfig(await readArchitecture(folder), lora.settings);
    writeFileSync(join(folder, adapterConfigFile), JSON.stringify(config));
    const engine = await opened(subject, { policy: { folder } });
    expectScoresClose(await score(engine, sequences), lora.scores, 1e-4);
    await expect(engine.open('other', { folder, train: {} })).rejects.toThrow(/holds an adapter/);
  });

  test.each(['llama', 'gpt2'])('%s: AdamW with clipping and decay', async (name) => {
    const { folder, sequences, adam } = fixture(name);
    const engine = await opened(subject, { policy: { folder, train: {} } });
    const start = await readTensors((await saved(engine)).files.weights);
    for (const norm of adam.norms) {
      await accumulate(engine, sequences);
      expect((await engine.learner.step('policy', adam.settings)).gradNorm / norm).toBeCloseTo(1, 4);
    }
    const movement = async (file) => {
      const tensors = await readTensors(file);
      for (const [name, tensor] of tensors) tensor.values = tensor.values.map((x, i) => x - start.get(name).values[i]);
      return tensors;
    };
    const expected = await movement(join(folder, 'full/trained.safetensors'));
    expectTensorsClose(await movement((await saved(engine)).files.weights), expected, 1e-3);
  });

  const hub = JSON.parse(readFileSync(join(parityFolder, 'hub.json'), 'utf8'));
  test.skipIf(!process.env.TEMPER_TEST_HUB).each(hub.models)('$name: logprobs', async ({ name, sequences, scores }) => {
    const folder = await fetchModel(await pinModel(name, new Access('anything')), { weights: true });
    const engine = await opened(subject, { policy: { folder } });
    expectScoresClose(await score(engine, sequences), scores, 1e-3);
  });
}
