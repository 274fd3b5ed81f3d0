import type { ExtrapolateSummary } from '../../core/result.ts';
import type { Group } from '../../core/trajectory.ts';
import { readJournal, viewRun } from '../../infra/log/run-view.ts';
import { readJsonBlob } from '../../infra/store/blobs.ts';
import type { Store } from '../../infra/store/store.ts';

export interface Essence {
  weights: Record<string, string | undefined>;
  prompts: Record<string, string[]>;
  scores: unknown[];
  curated: string[];
}

/** What must not depend on interruptions: every stage's weights, the prompts trained on in order, and the scores. */
export async function essenceOf(store: Store, id = 'tiny'): Promise<Essence> {
  const essence: Essence = { weights: {}, prompts: {}, scores: [], curated: [] };
  for (const { name, state, journal } of (await viewRun(store, id)).stages) {
    const { model, evaluations = [], data, summary } = state.outcome!.output;
    essence.weights[name] = model?.sha256;
    essence.scores.push(...evaluations, ...((summary as Partial<ExtrapolateSummary>).candidates ?? []));
    essence.curated.push(...(data?.kept ?? []).map((blob) => blob.sha256));
    essence.prompts[name] = [];
    for (const { blob } of (await readJournal(store, journal)).steps) {
      const groups = await readJsonBlob<Group[]>(store, blob);
      essence.prompts[name].push(groups.map((group) => group.task.id).join(' '));
    }
  }
  return essence;
}
