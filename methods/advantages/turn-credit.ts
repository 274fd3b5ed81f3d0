/** Per-turn rewards in episodes. An environment may reward single turns, in addition to the verdict on the whole. */
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { isGraded, withColumn } from '../trajectories.ts';
import { centred } from './dr-grpo.ts';

const rewardAt = ({ turns }: Trajectory, turn: number): number => turns?.[turn]?.reward ?? 0;

/** A turn's reward minus the group's mean reward at the same turn. An episode that had already ended counts as zero. */
function creditAt(group: Group, episode: Trajectory, turn: number): number {
  const peers = group.trajectories.filter(isGraded).map((peer) => ({ ...peer, reward: rewardAt(peer, turn) }));
  return peers.length < 2
    ? rewardAt(episode, turn)
    : centred({ ...group, trajectories: peers })(rewardAt(episode, turn));
}

/** Adds each turn's credit to the advantage of that turn's tokens, on top of the advantage from the final verdict. */
export function withTurnCredit(groups: Group[]): Group[] {
  return groups.map((group) => {
    if (!group.trajectories.some(({ turns }) => turns?.some(({ reward }) => reward))) return group;
    const trajectories = group.trajectories.map((episode) => {
      const { turns, columns } = episode;
      if (!turns || !columns.advantage || !isGraded(episode)) return episode;
      const credits = turns.flatMap(({ length }, turn) => Array<number>(length).fill(creditAt(group, episode, turn)));
      return withColumn(
        episode,
        'advantage',
        columns.advantage.map((value, i) => value + (credits[i] ?? 0)),
      );
    });
    return { ...group, trajectories };
  });
}

/** Part of every stage, so recipes do not name it. It surrounds the other methods, so that none of them rescales it. */
export const turnCredit = defineMethod({
  name: 'turn-credit',
  summary: "Add each turn's reward to the advantage of that turn's tokens",
  surrounds: ['advantage'],
  hooks: {
    async advantage(groups, { settings }, next) {
      const withAdvantages = await next(groups);
      // An on-policy distill stage (`declared`) learns from its teacher, and not from the environment's rewards.
      return 'declared' in settings ? withAdvantages : withTurnCredit(withAdvantages);
    },
  },
});
