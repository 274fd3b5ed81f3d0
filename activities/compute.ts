import type { StageEnd, StageJob } from '../core/job.ts';
import type { StageSettings } from '../core/plan.ts';
import { engineOf, usesEngine } from '../core/plan.ts';
import type { Progress } from '../core/progress.ts';
import { type Device, engineEnvironment } from '../engines/launch.ts';
import type { Store } from '../infra/store/store.ts';
import type { ProcessSettings } from '../stages/messages.ts';
import { currentPlan, stageEnd } from '../stages/stage-end.ts';
import { classified } from './failures.ts';
import { type Prepared, supervise } from './supervise.ts';

/** One activity type for each kind of stage, so that a history reads like its recipe. */
export type ComputeActivities = Record<StageSettings['kind'], (job: StageJob) => Promise<StageEnd>>;

export interface ComputeDependencies {
  store: Store;
  settings: ProcessSettings;
  device: Device;
  onProgress?(run: string, progress: Progress): void;
}

export function computeActivities({ store, settings, device, onProgress }: ComputeDependencies): ComputeActivities {
  async function prepare(job: StageJob): Promise<Prepared<StageEnd>> {
    const plan = await currentPlan(store, job);
    const done = await stageEnd(store, plan, job);
    if (done) return { done };
    const { settings: own } = plan.stages.find(({ name }) => name === job.stage)!;
    const env = usesEngine(own) ? await engineEnvironment(engineOf(plan, own), device) : {};
    return { env, hangSeconds: plan.recipe.durability.hangSeconds };
  }

  const attempt = (job: StageJob): Promise<StageEnd> =>
    supervise({
      work: { kind: 'stage', job },
      settings,
      prepare: () => prepare(job).catch((error) => Promise.reject(classified(error))),
      onProgress: (progress) => onProgress?.(job.run, progress),
    });
  return {
    import: attempt,
    curate: attempt,
    distill: attempt,
    rl: attempt,
    extrapolate: attempt,
    merge: attempt,
    evaluate: attempt,
    promote: attempt,
  };
}
