import type { LoraSpec } from '../core/recipe/model-spec.ts';
import { isTraining, type Plan } from '../core/runs/plan.ts';
import { sum } from '../core/statistics.ts';
import { isForeign, type Outline } from '../models/outline.ts';
import { loraTargets } from '../models/weights/adapter.ts';

const FP32_BYTES = 4;
/** Two are kept and a third is being written, each with the weights and Adam's two moments. */
const CHECKPOINT_COPIES = 3 * 3;
/** Stands in for the layers of a model that are not known yet. Adapters of wider models are a smaller share. */
const TYPICAL_WIDTH = 2048;

export function trainedWeights(architecture: Outline, lora: LoraSpec | null | undefined): number {
  if (!lora) return architecture.parameters;
  if (isForeign(architecture) && !architecture.modules) {
    return Math.round((architecture.parameters * 2 * lora.rank) / TYPICAL_WIDTH);
  }
  return sum(loraTargets(architecture, lora.targets).map(({ inputs, outputs }) => lora.rank * (inputs + outputs)));
}

/** Bytes of weights that a run leaves in the store, and the most that it holds at once. The journal comes on top. */
export function storageNeeded(plan: Plan, architecture: Outline): { kept: number; peak: number } {
  const { lora } = plan.recipe;
  const [full, trained] = [FP32_BYTES * architecture.parameters, FP32_BYTES * trainedWeights(architecture, lora)];
  let [kept, peak, hasAdapter] = [0, 0, false];
  for (const { settings } of plan.stages) {
    if (settings.kind === 'import' && 'pinned' in settings.origin)
      kept += sum(settings.origin.pinned.files.map(({ size }) => size));
    if (['extrapolate', 'merge'].includes(settings.kind) || (settings.kind === 'import' && 'init' in settings.origin))
      kept += full;
    if (isTraining(settings)) {
      const spaced = settings.snapshotEvery && settings.steps && Math.ceil(settings.steps / settings.snapshotEvery);
      const copies = settings.snapshots ? (spaced ?? Math.min(10, settings.steps ?? 10)) : 1;
      kept += copies * trained + (hasAdapter ? full : 0);
      peak = Math.max(peak, kept + CHECKPOINT_COPIES * trained);
      hasAdapter = Boolean(lora);
    }
  }
  return { kept, peak: Math.max(peak, kept) };
}
