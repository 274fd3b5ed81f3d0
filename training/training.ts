import type { Attempt } from '../attempts/attempt.ts';
import type { ModelText } from '../attempts/models.ts';
import type { Engine, ModelUse } from '../core/interfaces/engine.ts';
import type { ModelRole, TaskSource } from '../core/interfaces/method.ts';
import type { TrainingSettings } from '../core/runs/plan.ts';
import type { Task } from '../core/text/task.ts';
import type { Versions } from './async/versions.ts';

/** What stays the same from step to step. */
export interface Training {
  attempt: Attempt;
  engine: Engine;
  settings: TrainingSettings;
  seed: number;
  steps: number;
  text: ModelText;
  tasks: readonly Task[];
  environments: readonly TaskSource[];
  versions: Versions;
  /** Loads the model on first use. */
  modelOf(role: ModelRole): Promise<ModelUse>;
  /** Called between batches, so that a long step does not look hung. */
  onBatch(): void;
}
