import type { SpecOf } from '../../core/recipe/stage-spec.ts';
import { ancestry } from '../../core/runs/plan.ts';
import { currentModel, type Draft, requireModelStage, type StageDraft } from '../../planning/draft.ts';
import { mistake } from '../../planning/place.ts';

const DENSITIES = { linear: 1, ties: 0.2, dare: 0.5 };

/** All of a run's models descend from its base, so there is always one. */
function latestCommonStart({ plan }: Draft, models: string[]): string {
  const lines = models.map((model) => ancestry(plan, model));
  return lines[0]!.findLast((stage) => lines.every((line) => line.includes(stage)))!.name;
}

export function planMerge(draft: Draft, name: string, spec: SpecOf<'merge'>): StageDraft {
  const place = `stages.${name}`;
  const { models, method, weights = models.map(() => 1), density = DENSITIES[method] } = spec;
  for (const model of models) requireModelStage(draft, `${place}.models`, model);
  if (new Set(models).size < models.length) throw mistake(`${place}.models`, 'a model is named twice. Keep one.');
  if (weights.length !== models.length)
    throw mistake(`${place}.weights`, `give one for each of the ${models.length} models.`);
  if (method === 'linear' && density < 1)
    throw mistake(`${place}.density`, 'a linear merge keeps every entry. Choose the method ties or dare.');
  const { stage: start, model } = currentModel(draft, place, spec.from ?? latestCommonStart(draft, models));
  if (method !== 'linear' && models.includes(start)) {
    const fix = 'Train the others `from` an earlier stage, or name one here with `from`.';
    throw mistake(`${place}.models`, `${method} merges changes from ${start}, so ${start} would add nothing. ${fix}`);
  }
  draft.models.set(name, model);
  const merged = Object.fromEntries(models.map((merging, i) => [`model ${i + 1}`, merging]));
  return { name, settings: { ...spec, weights, density }, models: { start, ...merged }, data: {} };
}
