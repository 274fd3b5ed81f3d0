/** The kinds of stage. A new one is a folder here and a line in STAGE_KINDS. */
import { z } from 'zod';
import type { StageInput, StageSpec } from '../core/recipe/stage-spec.ts';
import type { StageSettings } from '../core/runs/plan.ts';
import type { StageResult } from '../core/runs/result.ts';
import { curate } from './curate/index.ts';
import { distill } from './distill/index.ts';
import { evaluate } from './evaluate/index.ts';
import { extrapolate } from './extrapolate/index.ts';
import { importModel } from './import/index.ts';
import type { StageKind } from './kind.ts';
import { merge } from './merge/index.ts';
import { promote } from './promote/index.ts';
import { rl } from './rl/index.ts';

type AnyKind = StageKind<StageSpec, StageSettings>;

/** In the order of the report's sections. Exported, so that the SDK's type declarations include those of every kind. */
export const STAGE_KINDS = {
  curate,
  distill,
  rl,
  extrapolate,
  merge,
  evaluate,
  promote,
};

export const stageSchema = z.discriminatedUnion(
  'kind',
  Object.values(STAGE_KINDS).map(({ schema }): z.ZodType => schema) as [z.ZodObject, ...z.ZodObject[]],
) as z.ZodType as z.ZodType<StageSpec, StageInput>;

/** Looks a kind up by name. That includes `import`, which only the planner can add. */
export const stageKind = (kind: string): AnyKind =>
  (kind === 'import' ? importModel : STAGE_KINDS[kind as keyof typeof STAGE_KINDS]) as AnyKind;

/** The plan sets `localEndpoint` on a stage that needs the engine only to run a judge or a teacher. */
export const usesEngine = (settings: StageSettings): boolean =>
  'localEndpoint' in settings || (stageKind(settings.kind).usesEngine?.(settings) ?? true);

export const describeStage = ({ kind, status, summary }: Pick<StageResult, 'kind' | 'status' | 'summary'>): string =>
  status === 'skipped' ? String(summary.skipped ?? '') : stageKind(kind).summary(summary);
