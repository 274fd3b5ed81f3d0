import type { Engine, ModelUse } from '../../core/engine.ts';
import type { ModelRole, TaskSource } from '../../core/method.ts';
import type { TrainingSettings } from '../../core/plan.ts';
import type { Task } from '../../core/task.ts';
import type { Attempt } from '../attempt/attempt.ts';
import type { ModelText } from '../attempt/models.ts';
import type { SharedDecoding } from './shared-decoding.ts';
import type { Versions } from './versions.ts';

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
  /** Absent unless samplers may help. */
  shared?: SharedDecoding;
  /** Loads the model on first use. */
  modelOf(role: ModelRole): Promise<ModelUse>;
  /** Called between batches, so that a long step does not look hung. */
  onBatch(): void;
}
