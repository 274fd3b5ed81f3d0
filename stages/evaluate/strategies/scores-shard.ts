import type { ModelAddress } from '../../../attempts/models.ts';
import type { ScoreAsk } from '../../../core/interfaces/strategy.ts';
import { sha256 } from '../../../infra/files.ts';
import type { ShardKind } from '../../../sampling/shards/shard.ts';

interface Scoring {
  model: ModelAddress;
  asks: ScoreAsk[];
  microBatch: number;
}

/** The logprobs of each prefix's next tokens. */
export const scoresShard: ShardKind<Scoring, number[][]> = {
  name: 'scores',
  run(workspace, { model: address, asks, microBatch }) {
    const model = workspace.models.at(address);
    return workspace.parts.once(`score ${sha256(JSON.stringify([model.id, asks, microBatch]))}`, async () => {
      const { engine, models } = await model.load();
      const sequences = asks.map(({ prefix, targets }) => ({
        tokens: prefix,
        positions: targets.map(() => prefix.length),
        targets,
      }));
      const scores = await engine.learner.score(
        { model: models[0]!, sequences, microBatch, onProgress: workspace.keepAlive },
        workspace.signal,
      );
      return scores.map(({ logprobs }) => logprobs);
    });
  },
};
