/** Checks that each stage's engine can do what the recipe asks. */

import { torchSettingsIn } from '../core/recipe/engine-spec.ts';
import { stageNames } from '../core/recipe/recipe.ts';
import { engineKindOf, engineOf, type Plan, type PlannedStage } from '../core/runs/plan.ts';
import { isForeign } from '../models/outline.ts';
import { usesEngine } from '../stages/registry.ts';
import type { Draft } from './draft.ts';
import { mistake } from './place.ts';

/** The torch engine runs whatever transformers loads, and the tfjs engine only the architectures that it implements. */
export function requireRunnableModels({ plan, models }: Draft, stage: Omit<PlannedStage, 'plugins'>): void {
  if (!usesEngine(stage.settings) || engineOf(plan, stage.settings).kind === 'torch') return;
  for (const name of Object.values(stage.models)) {
    const outline = name === null ? undefined : models.get(name)?.architecture;
    if (!outline || !isForeign(outline)) continue;
    throw mistake(
      'model',
      `${outline.refusal} For whatever transformers loads, give the stage ${stage.name} or the recipe engine: { kind: torch }.`,
    );
  }
}

/** Refuses torch-only settings on another engine. The schema cannot, since the default engine depends on the device. */
export function refuseTorchSettings({ recipe, device }: Plan): void {
  const ofStages = recipe.stages.map((stage, i) => {
    return { place: `stages.${stageNames(recipe.stages)[i]}.engine`, spec: 'engine' in stage && stage.engine };
  });
  for (const { place, spec } of [{ place: 'engine', spec: recipe.engine }, ...ofStages]) {
    const [key] = spec && engineKindOf(spec, device) === 'tfjs' ? torchSettingsIn(spec) : [];
    if (key) throw mistake(`${place}.${key}`, 'only torch has this setting. Add kind: torch');
  }
}
