/** What a stage and its shards agree on. */

import pLimit from 'p-limit';
import type { Workspace } from '../../attempts/workspace.ts';
import { engineOf, sampleBatchOf } from '../../core/runs/plan.ts';
import { together } from '../together.ts';

/** Work that any worker can do for a stage. A piece is about one decode batch, and its input and output are JSON. */
export interface ShardKind<Input, Output> {
  /** Its name in kinds.ts. */
  name: string;
  run(workspace: Workspace, input: Input): Promise<Output>;
}

export interface Piece {
  /** Where its result goes: a hash of all that decides it. */
  slot: string;
  kind: string;
  input: unknown;
}

/** The pieces of one shard activity. They need the same models, which `models` names. */
export interface ShardOrder {
  models: string;
  doing: string;
  pieces: Piece[];
}

export interface PieceResult<Output = unknown> {
  output: Output;
  warnings: string[];
}

export const RESULTS = 'results/';

export const shardEntry = (round: string, index: number): string => `orders/${round}/${index}`;

/** A batch lasts as long as its longest answer, so slots stay full only if many times as many answers are in hand. */
const ANSWERS_PER_SLOT = 8;

/** Runs pieces so that one is verified while the next decodes, and so that the sampler's slots stay full. */
export function overlapping<Item, Result>(
  workspace: Workspace,
  items: readonly Item[],
  run: (item: Item, workspace: Workspace) => Promise<Result>,
  check?: (result: Result, index: number) => void,
): Promise<Result[]> {
  const { settings } = workspace.stage;
  const { slots = 0, devices = 1 } = engineOf(workspace.plan, settings);
  const inTurn = pLimit(2 + Math.floor((ANSWERS_PER_SLOT * slots * devices) / sampleBatchOf(settings)));
  const start = (signal: AbortSignal): Promise<Result>[] =>
    items.map((item) =>
      inTurn(() => {
        signal.throwIfAborted();
        return run(item, { ...workspace, signal });
      }),
    );
  return together(workspace.signal, start, check);
}
