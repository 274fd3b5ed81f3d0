/** Looks up the kinds of stage that index.ts lists. */
import { z } from 'zod';
import type { StageInput, StageSpec } from '../core/recipe/stage-spec.ts';
import type { StageSettings } from '../core/runs/plan.ts';
import type { StageResult } from '../core/runs/result.ts';
import { importModel } from './import/index.ts';
import * as kinds from './index.ts';
import type { StageKind } from './kind.ts';

type AnyKind = StageKind<StageSpec, StageSettings>;

/** By name, in the order of their `position`. */
export const STAGE_KINDS = Object.fromEntries(
  Object.entries(kinds).sort(([, a], [, b]) => a.position - b.position),
) as Record<string, AnyKind>;

export const stageSchema = z.discriminatedUnion(
  'kind',
  Object.values(STAGE_KINDS).map(({ schema }): z.ZodType => schema) as [z.ZodObject, ...z.ZodObject[]],
) as z.ZodType as z.ZodType<StageSpec, StageInput>;

/** Looks a kind up by name. That includes `import`, which only the planner can add. */
export const stageKind = (kind: string): AnyKind => (kind === 'import' ? importModel : STAGE_KINDS[kind]) as AnyKind;

/** The plan sets `localEndpoint` on a stage that needs the engine only to run a judge or a teacher. */
export const usesEngine = (settings: StageSettings): boolean =>
  'localEndpoint' in settings || (stageKind(settings.kind).usesEngine?.(settings) ?? true);

export const describeStage = ({ kind, status, summary }: Pick<StageResult, 'kind' | 'status' | 'summary'>): string =>
  status === 'skipped' ? String(summary.skipped ?? '') : stageKind(kind).summary(summary);
