import { engineOf } from '../core/runs/plan.ts';
import type { StoredModel } from '../core/runs/stored-model.ts';
import { usesEngine } from '../stages/registry.ts';
import type { Workspace } from './workspace.ts';

const SAMPLED_TASKS = 100;
const TEXT_LENGTH = 20_000;

/** The rendered prompts, answers and traces of the first tasks of the stage's datasets. */
async function sampleTexts({ stage, data, models }: Workspace, { files }: StoredModel): Promise<string[]> {
  const texts = new Set<string>();
  for (const dataset of Object.keys(stage.data)) {
    const text = await models.text(files, stage.settings, dataset);
    let count = 0;
    for await (const task of data.stream(dataset)) {
      const chat = text.chat(task);
      const prompt = chat.decode(chat.promptTokens(task.prompt));
      // Decoding gives the text as the tokenizer normalised it, so the messages go in as they are too.
      const parts = [prompt, ...task.prompt.map(({ content }) => content), task.answer, ...task.traces.slice(0, 1)];
      for (const part of parts) texts.add(part.slice(0, TEXT_LENGTH));
      if (++count === SAMPLED_TASKS) break;
    }
  }
  return [...texts];
}

/** Before a stage on the torch engine computes anything, its models' token ids must equal those of transformers. */
export async function checkTokenIds(workspace: Workspace): Promise<void> {
  const { plan, stage, inputs, models, scratch, signal } = workspace;
  if (!usesEngine(stage.settings) || engineOf(plan, stage.settings).kind !== 'torch') return;
  const { requireSameTokenIds } = await import('../engines/torch/token-check.ts');
  for (const source of new Set(Object.values(stage.models))) {
    const model = source === null ? undefined : inputs[source]?.model;
    if (!model) continue;
    const texts = await sampleTexts(workspace, model);
    const folder = await models.textFolder(model.files);
    if (texts.length > 0) await requireSameTokenIds({ folder, name: model.baseName, texts, scratch, signal });
  }
}
