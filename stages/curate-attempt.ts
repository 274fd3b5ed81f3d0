import type { CurateStage } from '../core/plan.ts';
import { chatFor, sourcesOf } from '../core/plan.ts';
import type { StageOutput } from '../core/records.ts';
import { sha256 } from '../infra/files.ts';
import { readBlob } from '../infra/store/blobs.ts';
import { loadChatFormat } from '../models/chat.ts';
import { batchesOf, respond } from './answering.ts';
import type { Attempt } from './attempt/attempt.ts';
import { curate } from './curate.ts';
import type { CurateContext } from './curate-context.ts';

const SAMPLE_BATCH = 64;

/** Runs curation on an attempt's log, data and model. */
export async function curateAttempt(attempt: Attempt<CurateStage>): Promise<StageOutput> {
  const { plan, stage, claim, data, models } = attempt;
  const model = () => attempt.inputs[stage.models.start!]!.model!;
  const context: CurateContext = {
    seed: plan.recipe.seed,
    signal: attempt.signal,
    plugins: attempt.plugins,
    dataset: (name) => plan.datasets[sourcesOf(plan, name)[0]!]!,
    tasks: (name, onBadRow) => data.stream(name, onBadRow),
    chat: async (name) => loadChatFormat(await models.textFolder(model().files), chatFor(plan, stage.settings, name)),
    async respond(name, tasks, sampling) {
      const text = await models.text(model().files, stage.settings, name);
      const responses = [];
      for (const batch of batchesOf(tasks, sampling.samples, SAMPLE_BATCH)) {
        attempt.progress({ doing: 'measuring difficulty', step: responses.length, steps: tasks.length });
        const key = JSON.stringify([name, sampling, batch.map((task) => task.id)]);
        const work = () => respond(attempt, models.frozen(model()), text, batch, sampling);
        responses.push(...(await attempt.parts.once(`sample ${sha256(key)}`, work)));
      }
      return responses.map((own) => own.map((response) => response.text));
    },
    verify: (name, cases, options) => data.verify(name, cases, options),
    once: (key, work) => attempt.parts.once(key, () => work((name, body) => claim.saveBytes(name, body))),
    readBlob: (blob) => readBlob(claim.store, blob),
    progress: (step, steps) => attempt.progress({ doing: 'curating', step, steps }),
    warn: attempt.warn,
  };
  const { summary, kept, dropped } = await curate(stage.settings, context);
  return { summary, data: { kept, dropped } };
}
