/** What the commit logs hold. Users' stores contain these, so a change of shape needs a new FORMAT and a migration. */

import type { Fingerprint } from '../interfaces/engine.ts';
import type { BlobRef } from './blob.ts';
import type { AppliedControl } from './controls.ts';
import type { Plan } from './plan.ts';
import type { Comparison, Ending, Evaluation, Interval } from './result.ts';
import type { StoredModel } from './stored-model.ts';

export const FORMAT = 1;

export interface Envelope {
  format: number;
  nonce: string;
  /** For people to read. Nothing is ordered by it. */
  at: string;
}

/** The number of the run's `open` record, then the workflow's count of attempts. */
export type Epoch = [generation: number, turn: number];

/** Why the attempt before this one ended. `planned`: a pause, a control or a routine restart. */
export type Cause = 'start' | 'planned' | 'preempted' | 'lost' | 'outage' | 'error';

export type Metrics = Record<string, number>;

export interface StepEntry {
  step: number;
  /** Gzipped JSON of all that the step collected. */
  blob: BlobRef;
  learningRate: number;
  metrics: Metrics;
}

/** A step is journalled before its update, so what the update measured rides on the next record. */
export interface Learned {
  step: number;
  metrics: Metrics;
  /** The mean advantage of each answer of each group that was not discarded. */
  advantages?: number[][];
}

export interface Checkpoint {
  step: number;
  weights: BlobRef;
  optimizer: BlobRef;
  state: BlobRef;
  /** The weights and the methods' state that the next steps collect from, if sampling runs ahead. */
  earlier?: { step: number; weights: BlobRef; methods: BlobRef }[];
}

/** Finished pieces of work. With `step`, they belong to a step that is not journalled yet. */
export interface PartEntry {
  keys: string[];
  blob: BlobRef;
  saved: BlobRef[];
  step?: number;
}

export interface StageOutput {
  summary: Record<string, unknown>;
  model?: StoredModel;
  /** Of a training stage: its start with any adapter merged, and the trained weights by step. */
  trajectory?: { start: StoredModel; snapshots: { step: number; blob: BlobRef }[] };
  data?: { kept: BlobRef[]; dropped: BlobRef[] };
  evaluations?: Evaluation[];
  comparisons?: Comparison[];
  /** Gzipped JSON: a list of AnsweredProblem. */
  answers?: { stage: string; dataset: string; blob: BlobRef }[];
}

export interface StageAddress {
  run: string;
  stage: string;
}

export interface Outcome {
  output: StageOutput;
  warnings: string[];
  cacheKey?: string;
  /** The stage that did the work, if this one took its result. */
  from?: StageAddress;
}

/** The log so far, as far as resuming needs it. */
export interface LogState {
  claim?: { number: number; epoch: Epoch };
  interruptions: number;
  /** Deaths in a row that followed no progress. */
  idleDeaths: number;
  progressed: boolean;
  claimsSinceCheckpoint: number;
  lastStep: number;
  lastLearned: number;
  /** The newest value of each metric, for `temper status`. */
  latest: Metrics;
  /** The steps after the newest checkpoint. */
  steps: StepEntry[];
  parts: PartEntry[];
  /** Oldest first. */
  checkpoints: Checkpoint[];
  snapshots: Record<number, BlobRef>;
  controls: AppliedControl[];
  fingerprints: Fingerprint[];
  outcome?: Outcome;
  pins: string[];
  retired: boolean;
}

export type StageEvent =
  | { type: 'claim'; epoch: Epoch; cause: Cause; fingerprint?: Fingerprint }
  | ({ type: 'step' } & StepEntry)
  | ({ type: 'part' } & PartEntry)
  | { type: 'snapshot'; step: number; blob: BlobRef }
  | { type: 'checkpoint'; kept: Checkpoint[]; before: LogState }
  | { type: 'control'; control: AppliedControl }
  | ({ type: 'result' } & Outcome)
  | { type: 'pin'; holder: string }
  | { type: 'retire' };

/** A blob is alive from the record that adds it until one that drops it. gc needs to know nothing else. */
export type StageRecord = StageEvent & { adds?: string[]; drops?: string[]; learned?: Learned[] };

export type RunRecord =
  | {
      type: 'open';
      /** The Temporal run that holds this generation. */
      execution: string;
      address?: string;
      /** Where the store was, so that a move of the folder around it can be followed. */
      store?: string;
      /** In the first `open`, and in any that amends it. */
      plan?: Plan;
      /** What a retry or a fork changed. */
      changes?: string[];
      notes?: string[];
      schedule?: string;
      /** The run whose inputs this scheduled run repeats. It trains nothing. */
      sameAs?: string;
    }
  | { type: 'close'; generation: number; ending: Ending; error?: string; failure?: string; report: string }
  | { type: 'remove' };

export interface AliasRecord {
  model: StoredModel;
  ref: string;
  reason: string;
  difference?: Interval;
  /** For a roll-back: the version that it goes back to. */
  restores?: number;
}

/** A completed run of a schedule, with a hash of all that it read. */
export interface TickRecord {
  run: string;
  inputs: string;
}
