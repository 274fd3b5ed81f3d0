/** What a worker and its stage process say to each other. */
import type { PlanJob, StageJob } from '../core/job.ts';
import type { Progress } from '../core/progress.ts';

/** As much of the worker's configuration as a stage process needs. It holds no secret. */
export interface ProcessSettings {
  store: string;
  plugins: string[];
  allow: string[];
  recipes: string[];
  /** Names only. */
  webhooks: string[];
  privateAddress?: string;
  /** How long a SIGTERM leaves before the machine goes. */
  noticeSeconds: number;
}

export type Work = { kind: 'plan'; job: PlanJob } | { kind: 'stage'; job: StageJob };

export type ToProcess = { type: 'start'; work: Work; settings: ProcessSettings } | { type: 'stop'; deadline: number };

export type Ended =
  | { type: 'done'; value: unknown }
  | { type: 'failed'; name: string; message: string; stack?: string; notify?: string[] };

export type FromProcess = { type: 'progress'; progress: Progress } | Ended;
