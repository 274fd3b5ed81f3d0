import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { isGraded, withColumn } from '../trajectories.ts';
import { centred } from './dr-grpo.ts';

const rewardAt = ({ turns }: Trajectory, turn: number): number => turns?.[turn]?.reward ?? 0;

/** Against the same turn of the group's other episodes. One that had ended by then earned nothing there. */
function creditAt(group: Group, own: Trajectory, turn: number): number {
  const peers = group.trajectories.filter(isGraded).map((peer) => ({ ...peer, reward: rewardAt(peer, turn) }));
  return peers.length < 2 ? rewardAt(own, turn) : centred({ ...group, trajectories: peers })(rewardAt(own, turn));
}

/** Adds each turn's own reward to the advantage of that turn's tokens, on top of what any method made of the verdict. */
export function withTurnCredit(groups: Group[]): Group[] {
  return groups.map((group) => {
    if (!group.trajectories.some(({ turns }) => turns?.some(({ reward }) => reward))) return group;
    const trajectories = group.trajectories.map((own) => {
      const { turns, columns } = own;
      if (!turns || !columns.advantage || !isGraded(own)) return own;
      const credits = turns.flatMap(({ length }, turn) => Array<number>(length).fill(creditAt(group, own, turn)));
      return withColumn(
        own,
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
