/** Plays episodes in lockstep: all take a turn in one decode call, and then all are answered. */
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { Completion, SampleRequest } from '../../core/engine.ts';
import { FatalError } from '../../core/errors.ts';
import type { Task } from '../../core/task.ts';
import { temperaturesFrom } from '../../core/trajectory.ts';
import { sha256 } from '../../infra/files.ts';
import type { Workspace } from '../attempt/attempt.ts';
import type { ModelText } from '../attempt/models.ts';
import { Episode, type Played, type Seat } from './episode.ts';
import { type Reaction, react } from './react.ts';
import { rulesOf } from './rules.ts';

/** Episodes whose reactions make one part. */
const SLICE = 32;

export interface Table<Request extends SampleRequest> {
  text: ModelText;
  /** One for each request. */
  tasks: readonly Task[];
  /** Cuts the requests into batches, and journals what they give. */
  decode(requests: Request[]): Promise<Completion[][]>;
  /** Called after each slice of tool calls. */
  onWork?(): void;
}

async function seatsOf<Request extends SampleRequest>(
  { plan, plugins }: Workspace,
  { text, tasks }: Table<Request>,
  requests: Request[],
): Promise<(Seat<Request> | undefined)[]> {
  const seats = requests.map((): Seat<Request> | undefined => undefined);
  for (const [i, task] of tasks.entries()) {
    const [chat, request] = [text.chat(task), requests[i]!];
    const source = chat.turns?.dataset;
    if (source === undefined) continue;
    if (request.prefix.length > chat.promptTokens(task.prompt).length)
      throw new FatalError(
        `A method gives the start of an answer, which the episodes of ${source} cannot take. Remove it.`,
      );
    seats[i] = { task, source, rules: (await rulesOf(plan.datasets[source]!.spec, plugins))!, chat, request };
  }
  return seats;
}

function firstTurn<Request extends SampleRequest>({ request, rules }: Seat<Request>): Request {
  const maxTokens = Math.min(request.maxTokens, rules.turnTokens);
  return { ...request, maxTokens, temperature: temperaturesFrom(request.temperature, 0, maxTokens) };
}

function reactions({ data, parts, signal }: Workspace, episodes: Episode<SampleRequest>[]): Promise<Reaction[]> {
  const asked = episodes.map((episode) => {
    const { task, ...move } = episode.move();
    return [episode.seat.source, task.id, task.answer, move];
  });
  const work = () =>
    pLimit(Math.min(availableParallelism(), 16)).map(episodes, (episode) => {
      signal.throwIfAborted();
      const { task, source, rules } = episode.seat;
      return react(rules, episode.move(), async (response, row = task.row) => {
        return (await data.verify(source, [{ task: { ...task, row }, response }], { asIs: true }))[0]!;
      });
    });
  // What a broken tool gave is not committed, so that the next attempt tries it again.
  const isSound = (own: Reaction[]): boolean => own.every(({ observations }) => observations[0]?.role !== 'error');
  return parts.once(`react ${data.version} ${sha256(JSON.stringify(asked))}`, work, isSound);
}

/** For each request, `count` answers. Those of a task that is not played as an episode are just what `decode` gave. */
export async function play<Request extends SampleRequest>(
  workspace: Workspace,
  requests: Request[],
  table: Table<Request>,
): Promise<Played[][]> {
  const seats = await seatsOf(workspace, table, requests);
  const openings = await table.decode(seats.map((seat, i) => (seat ? firstTurn(seat) : requests[i]!)));
  const episodes = seats.map((seat, i) => seat && openings[i]!.map((opening, n) => new Episode(seat, n, opening)));
  const open = (): Episode<Request>[] => episodes.flatMap((own) => own?.filter(({ isOver }) => !isOver) ?? []);
  for (let waiting = open(); waiting.length > 0; waiting = open()) {
    for (let start = 0; start < waiting.length; start += SLICE) {
      const slice = waiting.slice(start, start + SLICE);
      for (const [i, reaction] of (await reactions(workspace, slice)).entries()) slice[i]!.observe(reaction);
      table.onWork?.();
    }
    const going = open();
    const turns = going.length > 0 ? await table.decode(going.map((episode) => episode.request())) : [];
    for (const [i, episode] of going.entries()) episode.take(turns[i]![0]!);
  }
  return episodes.map((own, i) => own?.map((episode) => episode.played()) ?? openings[i]!);
}
