import type { Attempt } from '../../attempts/attempt.ts';
import type { FrozenModel, ModelAddress } from '../../attempts/models.ts';
import type { SettingsOf } from '../../core/runs/plan.ts';
import type { Evaluation } from '../../core/runs/result.ts';
import type { Task } from '../../core/text/task.ts';
import { frozenDecoder } from '../../sampling/frozen-model.ts';
import type { ShardKind } from '../../sampling/shards/shard.ts';

const QUESTIONS = 32;
/** How many questions are considered. Some are too short or not unique, so it is more than are asked. */
const CANDIDATES = 4 * QUESTIONS;
/** Bounds on the number of tokens that the model must reproduce. */
const [MIN_CONTINUATION, MAX_CONTINUATION] = [8, 24];

interface Probing {
  model: ModelAddress;
  dataset: string;
  asked: { prefix: number[]; rest: number[] }[];
}

export const probeShard: ShardKind<Probing, Evaluation['probe']> = {
  name: 'probe',
  run(workspace, { model: address, dataset, asked }) {
    const model = workspace.models.at(address);
    return workspace.parts.once(`probe ${model.id} ${dataset}`, async () => {
      const decoder = await frozenDecoder(workspace, model, false);
      const greedy = { count: 1, temperature: 0, stopTokens: [], seed: 0 };
      const requests = asked.map(({ prefix, rest }) => ({ ...greedy, prefix, maxTokens: rest.length }));
      const completions = await Promise.all(decoder.decode(requests, workspace.signal));
      const completed = asked.filter(({ rest }, i) => `${completions[i]![0]!.tokens}` === `${rest}`);
      return { asked: asked.length, completed: completed.length };
    });
  },
};

/**
 * Shows the model the first half of test questions, as plain text, and counts those that it completes word for word.
 * A continuation that several questions share is a template, and predicting it proves nothing, so those are not asked.
 */
export async function probeContamination(
  attempt: Attempt<SettingsOf<'evaluate'>>,
  model: FrozenModel,
  dataset: string,
  tasks: Task[],
): Promise<Evaluation['probe']> {
  const { settings } = attempt.stage;
  const text = await attempt.models.text(model.files, settings, dataset);
  const halves = tasks.slice(0, CANDIDATES).map((task) => {
    const tokens = text.chat(task).encode(task.prompt.at(-1)!.content);
    const middle = Math.ceil(tokens.length / 2);
    return { prefix: tokens.slice(0, middle), rest: tokens.slice(middle, middle + MAX_CONTINUATION) };
  });
  const isUnique = (rest: number[]): boolean => halves.filter((other) => `${other.rest}` === `${rest}`).length === 1;
  const asked = halves
    .filter(
      ({ prefix, rest }) =>
        rest.length >= MIN_CONTINUATION && prefix.length + rest.length <= text.context && isUnique(rest),
    )
    .slice(0, QUESTIONS);
  if (asked.length === 0) return undefined;

  const [probe] = await attempt.shards.map(probeShard, [{ model: model.address, dataset, asked }], {
    doing: `probing ${dataset} for contamination`,
    model,
  });
  return probe;
}
