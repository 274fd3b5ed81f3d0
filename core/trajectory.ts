import type { Task } from './task.ts';
import type { Verdict } from './verifier.ts';

/** One response to a task, in the tokens that were sampled. It is never tokenised again. */
export interface Trajectory {
  tokens: number[];
  promptLength: number;
  /** The loss mask: indices of the tokens that are trained. Every column has one entry for each. */
  positions: number[];
  text: string;
  stop: 'stop' | 'length';
  temperature: number;
  /** How many steps the weights that wrote it had taken. */
  version: number;
  verdict?: Verdict;
  /** Absent when the verdict is an error, so that it stays out of every baseline. */
  reward?: number;
  /** `sampler` logprobs, `entropy`, `advantage`, and whatever methods add. */
  columns: Record<string, number[]>;
}

export interface Group {
  task: Task;
  trajectories: Trajectory[];
  /** Why the group is not trained on. It is still journalled and observed. */
  discarded?: string;
}

/** The positions of a response that follows its prompt in one piece. */
export function responsePositions(promptLength: number, responseLength: number): number[] {
  return Array.from({ length: responseLength }, (_, i) => promptLength + i);
}
