import type { Plan, PlannedStage, StageSettings } from '../core/runs/plan.ts';
import type { Progress } from '../core/runs/progress.ts';
import type { StageOutput } from '../core/runs/records.ts';
import type { Store } from '../store/store.ts';
import type { StageData } from './data.ts';
import type { Grader } from './grader.ts';
import type { StageModels } from './models.ts';
import type { Parts } from './parts.ts';

export type Once = Pick<Parts, 'once'>;

/** What any worker has when it works for a stage. */
export interface Workspace<Settings extends StageSettings = StageSettings> {
  readonly run: string;
  readonly store: Store;
  readonly plan: Plan;
  readonly stage: PlannedStage<Settings>;
  readonly plugins: readonly string[];
  readonly parts: Once;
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
  /** Only tells it that, for work that goes on with nothing new to show. */
  keepAlive(): void;
  warn(message: string): void;
}
