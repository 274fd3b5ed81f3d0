import type { ShardKind } from './shard.ts';

/** Loaded on demand, since a process's start-up counts in every shard. */
export const shardKinds: Record<string, () => Promise<ShardKind<never, unknown>>> = {
  responses: async () => (await import('../frozen-model.ts')).responsesShard,
  answers: async () => (await import('../frozen-model.ts')).answersShard,
  probe: async () => (await import('../../stages/evaluate/contamination-probe.ts')).probeShard,
  scores: async () => (await import('../../stages/evaluate/strategies/scores-shard.ts')).scoresShard,
};
