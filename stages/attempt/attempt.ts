import type { Control } from '../../core/controls.ts';
import type { Plan, PlannedStage, StageSettings } from '../../core/plan.ts';
import type { Progress } from '../../core/progress.ts';
import type { StageOutput } from '../../core/records.ts';
import type { Claim } from '../../infra/log/claim.ts';
import type { StageData } from './data.ts';
import type { Grader } from './grader.ts';
import type { StageModels } from './models.ts';
import type { Parts } from './parts.ts';

/** All that one attempt at a stage is handed. */
export interface Attempt<Settings extends StageSettings = StageSettings> {
  readonly plan: Plan;
  readonly stage: PlannedStage<Settings>;
  readonly controls: readonly Control[];
  readonly plugins: readonly string[];
  readonly claim: Claim;
  readonly parts: Parts;
  readonly data: StageData;
  readonly grader: Grader;
  readonly models: StageModels;
  /** The results of the stages that it reads, by their names. */
  readonly inputs: Readonly<Record<string, StageOutput>>;
  /** A folder that goes when the attempt ends. */
  readonly scratch: string;
  readonly signal: AbortSignal;
  /** Also tells the worker that the stage is not hung. */
  progress(progress: Omit<Progress, 'stage' | 'warnings'>): void;
  warn(message: string): void;
}
