/** What a stage and its shards agree on. */
import type { Workspace } from '../attempt/attempt.ts';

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

export const orderSlot = (round: string, index: number): string => `orders/${round}/${index}`;
