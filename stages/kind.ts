import type { z } from 'zod';
import type { Attempt } from '../attempts/attempt.ts';
import type { StageSettings } from '../core/runs/plan.ts';
import type { StageOutput } from '../core/runs/records.ts';
import type { StageEnd } from '../core/temporal/job.ts';
import type { Draft, StageDraft } from '../planning/draft.ts';
import type { ReportContext, Sections } from '../report/sections/section.ts';
import type { ShardKind } from '../sampling/shards/shard.ts';
import type { StageView } from '../store/log/run-view.ts';

/** A stage that gives its worker up until something has happened, such as an approval. */
export type Waiting = Exclude<StageEnd, { kind: 'done' }>;

/**
 * All that Temper knows of a kind of stage. The SDK and every process load the registry, so `plan`, `run` and `report`
 * import their code only when they are called.
 */
export interface StageKind<Spec, Settings extends StageSettings> {
  /** Its keys in a recipe, with `kind` as a literal. */
  schema: z.ZodType<Spec>;
  /** Checks it against the stages before it, and fixes every default. */
  plan(draft: Draft, name: string, spec: Spec): Promise<StageDraft>;
  /** One attempt, which may be killed at any moment. `attempt.parts.once` keeps work for the next. */
  run(attempt: Attempt<Settings>): Promise<StageOutput | Waiting>;
  /** Its result in one line, for the terminal, Temporal's UI and the report. */
  summary(summary: StageOutput['summary']): string;
  /** What it adds to the report, by section. It is called whether or not the stage has finished. */
  report?(stage: StageView<Settings>, context: ReportContext): Promise<Sections>;
  /** The kinds of work, by name, that it hands to `attempt.shards`, other than sampling and grading a frozen model. */
  shards?: Record<string, () => Promise<ShardKind<never, unknown>>>;
  /** False spares it the start of an engine, and keeps the engine's fingerprint out of its cache key. Default: true. */
  usesEngine?(settings: Settings): boolean;
  /** False lets runs of every seed share its cached result. Default: true. */
  usesSeed?(settings: Settings): boolean;
  /** It changes what others see. So it is never cached, and no other stage runs beside it. */
  hasSideEffects?: boolean;
}
