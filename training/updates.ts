/** From a step's updates to optimizer steps. */
import type { Hooks, StepContext, Update } from '../core/interfaces/method.ts';
import type { Trajectory } from '../core/interfaces/trajectory.ts';
import type { Metrics } from '../core/runs/records.ts';
import { mean, sum } from '../core/statistics.ts';
import { mapTrajectories, trajectoriesOf, withColumn } from '../methods/trajectories.ts';
import { POLICY } from './policy.ts';
import { sequenceOf, targetWeights, tokenScoresOf } from './sequences.ts';
import type { Training } from './training.ts';

const ADAM_EPSILON = 1e-8;

export interface Learning {
  training: Training;
  hooks: Hooks;
  context: StepContext;
  trainsTies: boolean;
  learningRate: number;
  beforeUpdate(): void;
}

/** A trajectory with no advantage has no gradient. It has counted in the denominator, and is spared the rest. */
async function aggregated(update: Update, { hooks, context, trainsTies }: Learning): Promise<Update> {
  const terms = [];
  for (const given of update) {
    const term = given.denominator === undefined ? await hooks.aggregate(given, context) : given;
    const isTied = ({ columns }: Trajectory): boolean => columns.advantage?.every((value) => value === 0) ?? false;
    const counts = (own: Trajectory): boolean =>
      own.positions.length > 0 && (trainsTies || !!term.loss || !isTied(own));
    terms.push({ ...term, trajectories: term.trajectories.filter(counts) });
  }
  return terms;
}

/** The first update's ratios are exactly 1. The later ones need the logprobs from before it. */
async function withOldLogprobs([first, ...later]: Update[], { score }: StepContext): Promise<Update[]> {
  const lacking = [...new Set(trajectoriesOf(later.flat()))].filter(({ columns }) => columns.advantage && !columns.old);
  const scores = await score(lacking);
  const found = new Map(lacking.map((own, i) => [own, withColumn(own, 'old', scores[i]!.logprobs)]));
  return first ? [first, ...later.map((update) => mapTrajectories(update, (own) => found.get(own) ?? own))] : [];
}

/** Adds an update's gradient. Returns its loss, and how far the trainer's logprobs are from the sampler's. */
async function accumulate(
  update: Update,
  { training, hooks, context }: Learning,
): Promise<{ loss: number; gaps: number[] }> {
  const { engine, settings, attempt, onBatch } = training;
  const items = update.flatMap((term) => term.trajectories.map((trajectory) => ({ term, trajectory })));
  const losses = items.map(() => 0);
  const gaps: number[] = [];
  if (items.length === 0) return { loss: 0, gaps };
  await engine.learner.accumulate(
    {
      name: POLICY,
      sequences: items.map(({ trajectory }) => sequenceOf(trajectory)),
      microBatch: settings.microBatch,
      microBatchTokens: settings.microBatchTokens,
      weigh(index, scores) {
        onBatch();
        const { term, trajectory } = items[index]!;
        const scale = (term.coefficient * (trajectory.weight ?? 1)) / term.denominator!;
        const input = { ...tokenScoresOf(trajectory, scores), trajectory };
        const loss = term.loss ? term.loss(input) : hooks.loss(input, context);
        losses[index] = loss.value * scale;
        const sampler = trajectory.version === context.step - 1 ? trajectory.columns.sampler : undefined;
        if (sampler) gaps.push(mean(sampler.map((logprob, i) => Math.abs(logprob - input.logprobs[i]!))));
        return targetWeights(trajectory, loss).map((weight) => weight * scale);
      },
    },
    attempt.signal,
  );
  return { loss: sum(losses), gaps };
}

export async function applyUpdates(given: Update[], learning: Learning): Promise<Metrics> {
  const { training, hooks, context, learningRate } = learning;
  const { beta1, beta2, weightDecay, maxGradNorm } = training.settings;
  const adam = { learningRate, beta1, beta2, weightDecay, maxGradNorm, epsilon: ADAM_EPSILON };
  const updates = [];
  for (const update of given) updates.push(await aggregated(update, learning));
  const results = [];
  for (const update of await withOldLogprobs(updates, context)) {
    const measured = await accumulate(await hooks.prepare(update, context), learning);
    learning.beforeUpdate();
    results.push({ ...measured, ...(await training.engine.learner.step(POLICY, adam)) });
  }
  const finite = results.filter(({ gradNorm }) => Number.isFinite(gradNorm));
  const gaps = finite[0]?.gaps ?? [];
  return {
    loss: mean(finite.map(({ loss }) => loss)),
    gradNorm: mean(finite.map(({ gradNorm }) => gradNorm)),
    ...(gaps.length > 0 && { samplerGap: mean(gaps) }),
    ...(finite.length < results.length && { refusedUpdates: results.length - finite.length }),
  };
}
