/** Plays episodes from their first turn to their end. */

import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { Workspace } from '../../attempts/workspace.ts';
import { FatalError } from '../../core/errors.ts';
import type { Completion, SampleRequest } from '../../core/interfaces/engine.ts';
import { temperaturesFrom } from '../../core/interfaces/trajectory.ts';
import { sha256 } from '../../infra/files.ts';
import type { Episode, EpisodeSetup } from './episode.ts';
import { type Reaction, react } from './react.ts';
import { rulesOf } from './rules.ts';

/** What running episodes needs of a stage: its datasets' tools and verifiers, and a place to keep their results. */
export type EpisodeHost = Pick<Workspace, 'plan' | 'plugins' | 'data' | 'parts' | 'signal' | 'keepAlive'>;

/** The tools' and environment's replies to this many episodes are saved together, for a resumed stage to reuse. */
const EPISODES_PER_PART = 32;

/** One limit for the whole process, since independent episodes share its cores. */
const reacting = pLimit(Math.min(availableParallelism(), 16));

/** Undefined for a task that is not played as an episode. */
export async function episodeSetupOf(
  { plan, plugins }: EpisodeHost,
  { task, chat, request }: Pick<EpisodeSetup, 'task' | 'chat' | 'request'>,
): Promise<EpisodeSetup | undefined> {
  const source = chat.turns?.dataset;
  if (source === undefined) return undefined;
  if (request.prefix.length > chat.promptTokens(task.prompt).length)
    throw new FatalError(
      `A method gives the start of an answer, which the episodes of ${source} cannot take. Remove it.`,
    );
  return { task, source, rules: (await rulesOf(plan.datasets[source]!.spec, plugins))!, chat, request };
}

export function firstTurn({ request, rules }: EpisodeSetup): SampleRequest {
  const maxTokens = Math.min(request.maxTokens, rules.turnTokens);
  return { ...request, maxTokens, temperature: temperaturesFrom(request.temperature, 0, maxTokens) };
}

function reactions({ data, parts, signal }: EpisodeHost, episodes: Episode[]): Promise<Reaction[]> {
  const asked = episodes.map((episode) => {
    const { task, ...move } = episode.move();
    return [episode.setup.source, task.id, task.answer, move];
  });
  const work = () =>
    reacting.map(episodes, (episode) => {
      signal.throwIfAborted();
      const { task, source, rules } = episode.setup;
      return react(rules, episode.move(), async (response, row = task.row) => {
        return (await data.verify(source, [{ task: { ...task, row }, response }], { asIs: true }))[0]!;
      });
    });
  // A tool's failure is not kept, so that the next attempt calls the tool again.
  const isWorthKeeping = (results: Reaction[]): boolean =>
    results.every(({ observations }) => observations[0]?.role !== 'error');
  return parts.once(`react ${data.version} ${sha256(JSON.stringify(asked))}`, work, isWorthKeeping);
}

/**
 * Runs episodes in lockstep: tools and environment react to all of them, then one `decode` samples all their next
 * turns.
 */
export async function runEpisodes(
  host: EpisodeHost,
  episodes: Episode[],
  decode: (requests: SampleRequest[]) => Promise<Completion[]>[],
): Promise<void> {
  const open = (): Episode[] => episodes.filter(({ isOver }) => !isOver);
  for (let waiting = open(); waiting.length > 0; waiting = open()) {
    for (let start = 0; start < waiting.length; start += EPISODES_PER_PART) {
      const slice = waiting.slice(start, start + EPISODES_PER_PART);
      for (const [i, reaction] of (await reactions(host, slice)).entries()) slice[i]!.observe(reaction);
      host.keepAlive();
    }
    const going = open();
    const turns = going.length > 0 ? await Promise.all(decode(going.map((episode) => episode.request()))) : [];
    for (const [i, episode] of going.entries()) episode.addTurn(turns[i]![0]!);
  }
}
