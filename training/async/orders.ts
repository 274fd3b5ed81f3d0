/** What a trainer and its samplers leave for each other in the stage's mailbox. */

import type { Completion, SampleRequest } from '../../core/interfaces/engine.ts';
import type { BlobRef, ModelFiles } from '../../core/runs/blob.ts';
import type { Epoch } from '../../core/runs/records.ts';
import type { Mailbox } from '../../store/mailbox.ts';

/** One decode batch. `weights` are the trained ones alone: under LoRA, the adapter. */
export interface SampleOrder {
  start: ModelFiles;
  weights: BlobRef;
  requests: SampleRequest[];
}

export interface Sampled {
  completions: Completion[][];
  seconds: number;
  bySampler: boolean;
}

export const AHEAD = 'ahead/';
export const SAMPLED = 'sampled/';

/** What one attempt publishes. The next one clears it away, and so never meets this one's deletes. */
export const attemptFolder = ([generation, turn]: Epoch): string => `${AHEAD}${generation}-${turn}/`;
/** Whether a slot is an earlier attempt's. One that has been given up on may still run, and must spare the later. */
export function isFromBefore(name: string, [generation, turn]: Epoch): boolean {
  const [theirs, theirTurn] = name.slice(AHEAD.length).split(/[-/]/, 2).map(Number) as Epoch;
  return theirs < generation || (theirs === generation && theirTurn < turn);
}
/** It exists once the trainer is at work. */
export const presenceEntry = (epoch: Epoch): string => `${attemptFolder(epoch)}trainer`;
export const orderFolder = (epoch: Epoch): string => `${attemptFolder(epoch)}orders/`;

/** A batch's name sorts by step, and holds a hash of its weights and requests. */
export const batchName = (step: number, hash: string): string => `${String(step).padStart(9, '0')}-${hash}`;
export const stepOfBatch = (name: string): number => Number.parseInt(name, 10);

/** A mark beside an order, by whoever begins on it. It only saves work: anyone may do a batch that is marked. */
export const TAKEN = '.taken';

/** The batches that are ordered and not marked, earliest first. */
export async function openBatches(mailbox: Mailbox, folder: string): Promise<string[]> {
  const names = new Set((await mailbox.names(folder)).map((name) => name.slice(folder.length)));
  return [...names].filter((name) => !name.endsWith(TAKEN) && !names.has(name + TAKEN));
}

const [LEAST_PAUSE_MS, MOST_PAUSE_MS] = [20, 2000];

/** How long to wait before looking again: a tenth of the time already waited, within bounds. */
export const pauseAfter = (seconds: number): number => Math.min(MOST_PAUSE_MS, Math.max(LEAST_PAUSE_MS, seconds * 100));
