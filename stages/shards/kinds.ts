import type { ShardKind } from './shard.ts';

/** Loaded on demand, since a process's start-up counts in every shard. */
export const shardKinds: Record<string, () => Promise<ShardKind<never, unknown>>> = {
  responses: async () => (await import('../answering.ts')).responsesShard,
  answers: async () => (await import('../answering.ts')).answersShard,
  probe: async () => (await import('../contamination-probe.ts')).probeShard,
  scores: async () => (await import('../strategies/scores-shard.ts')).scoresShard,
};
