/** What most methods do to groups and their trajectories. Nothing here changes its argument. */
import type { ModelRole, StepContext, Term, Update } from '../core/interfaces/method.ts';
import type { Assignment, Group, Trajectory } from '../core/interfaces/trajectory.ts';
import { CUT_OFF_VERDICT } from '../core/interfaces/verifier.ts';
import { mean, sum } from '../core/statistics.ts';

export const trajectoriesOf = (holders: readonly (Group | Term)[]): Trajectory[] =>
  holders.flatMap((holder) => holder.trajectories);

/** A failed check is neither right nor wrong, and is never trained on. */
export const isGraded = ({ verdict }: Trajectory): boolean => verdict?.verdict !== 'error';
export const isCorrect = ({ verdict }: Trajectory): boolean => verdict?.verdict === 'correct';
/** Truncated, in a stage that does not grade such answers. It must earn no reward. */
export const isForfeit = ({ verdict }: Trajectory): boolean => verdict?.reason === CUT_OFF_VERDICT.reason;

/** A given prefix counts. */
export const responseOf = ({ tokens, promptLength }: Trajectory): number[] => tokens.slice(promptLength);
/** How many more tokens the answer had room for. A group's `extraRoom` comes on top of `maxTokens`. */
export const roomLeft = (own: Trajectory, { notes }: Group, maxTokens: number): number =>
  Math.max(0, maxTokens + (notes?.extraRoom ?? 0) - responseOf(own).length);
export const tokenCount = (trajectories: readonly Trajectory[]): number =>
  sum(trajectories.map(({ positions }) => positions.length));

export const rewardsOf = ({ trajectories }: Group): number[] => trajectories.flatMap(({ reward }) => reward ?? []);

/** Undefined if no answer was graded. */
export function passRate({ trajectories }: Group): number | undefined {
  const graded = trajectories.filter(isGraded);
  return graded.length > 0 ? mean(graded.map((trajectory) => Number(isCorrect(trajectory)))) : undefined;
}

export function mapTrajectories<Holder extends Group | Term>(
  holders: readonly Holder[],
  change: (trajectory: Trajectory, holder: Holder) => Trajectory,
): Holder[] {
  return holders.map((holder) => ({ ...holder, trajectories: holder.trajectories.map((own) => change(own, holder)) }));
}

/** One number stands for every position. */
export function withColumn(trajectory: Trajectory, name: string, values: number | number[]): Trajectory {
  const column = typeof values === 'number' ? trajectory.positions.map(() => values) : values;
  return { ...trajectory, columns: { ...trajectory.columns, [name]: column } };
}

/** `rule` sees a group, and returns what gives each answer its advantage. An answer with no reward gets zero. */
export function withAdvantages(
  groups: readonly Group[],
  rule: (group: Group) => (reward: number, trajectory: Trajectory) => number | number[],
): Group[] {
  return groups.flatMap((group) => {
    const advantageOf = rule(group);
    return mapTrajectories([group], (own) =>
      withColumn(own, 'advantage', own.reward === undefined ? 0 : advantageOf(own.reward, own)),
    );
  });
}

/** Changes the reward of each answer that has one. */
export function withRewards(
  groups: readonly Group[],
  change: (reward: number, own: Trajectory, group: Group) => number,
): Group[] {
  return mapTrajectories(groups, (own, group) =>
    own.reward === undefined ? own : { ...own, reward: change(own.reward, own, group) },
  );
}

/** Adds a model's logprobs as a column named after its role. Trajectories that have the column are not scored again. */
export async function withLogprobs<Holder extends Group | Term>(
  holders: readonly Holder[],
  model: ModelRole,
  { score }: StepContext,
): Promise<Holder[]> {
  const lacking = trajectoriesOf(holders).filter(({ columns }) => !columns[model]);
  const scores = await score(lacking, { model });
  const found = new Map(lacking.map((own, i) => [own, scores[i]!.logprobs]));
  return mapTrajectories(holders, (own) => (found.has(own) ? withColumn(own, model, found.get(own)!) : own));
}

export const withSampling = (task: Assignment, sampling: Assignment['sampling']): Assignment => ({
  ...task,
  sampling: { ...task.sampling, ...sampling },
});

/** An update of one term, under the stage's loss and aggregation. */
export const updateOf = (trajectories: Trajectory[]): Update => [{ trajectories, coefficient: 1 }];

export const keeping = (groups: readonly Group[], isKept: (own: Trajectory) => boolean): Group[] =>
  groups.map((group) => ({ ...group, trajectories: group.trajectories.filter(isKept) }));

export const advantageSize = ({ columns }: Trajectory): number => mean((columns.advantage ?? []).map(Math.abs));
export const hasAdvantage = (own: Trajectory): boolean => advantageSize(own) > 0;

/** Only an answer that the model sampled has the logprobs to take a later ratio against. */
export const isReplayable = ({ columns }: Trajectory): boolean => columns.sampler !== undefined;

/** Without its text, as a state is copied at every step. */
export const forReplay = (own: Trajectory): Trajectory => ({
  ...own,
  text: '',
  columns: { old: own.columns.sampler!, ...own.columns },
});
