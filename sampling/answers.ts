/** The one way from tasks to a model's answers: for training, evaluation, teachers and episodes alike. */

import type { Workspace } from '../attempts/workspace.ts';
import type { Completion, SampleRequest } from '../core/interfaces/engine.ts';
import type { ChatFormat } from '../core/text/chat-format.ts';
import type { Task } from '../core/text/task.ts';
import { type Decoder, split } from './decoder.ts';
import { Episode, type Played } from './episodes/episode.ts';
import { episodeSetupOf, firstTurn, playOut } from './episodes/play.ts';
import { together } from './together.ts';

export interface Question {
  task: Task;
  chat: ChatFormat;
  /** For an episode, `maxTokens` is the room for all that follows the prompt. */
  request: SampleRequest;
}

export interface Finishing<Result> {
  /** Gets a question's answers as soon as it has them all, while others still decode. */
  finish(answers: Played[], index: number, signal: AbortSignal): Result | Promise<Result>;
  /** Sees the results in order. */
  check?(result: Result, index: number): void;
}

const noRoom = ({ count }: SampleRequest): Completion[] =>
  Array.from({ length: count }, () => ({ tokens: [], logprobs: [], entropies: [], stop: 'length' }));

/** Each question's answers. A task with tools or an environment is played as episodes. */
async function startAnswering(
  workspace: Workspace,
  decoder: Decoder,
  questions: Question[],
): Promise<Promise<Played[]>[]> {
  const setups = await Promise.all(questions.map((question) => episodeSetupOf(workspace, question)));
  const decode = (requests: SampleRequest[]): Promise<Completion[]>[] => decoder.decode(requests, workspace.signal);
  const openings = questions.map(({ request }, i) => (setups[i] ? firstTurn(setups[i]) : request));

  // In slots each episode goes at its own pace: its next turn waits for no other episode.
  if (decoder.isContinuous) {
    return setups.map((setup, i) => {
      if (!setup) return decode([openings[i]!])[0]!;
      const alone = split(openings[i]!, 1).map(async (opening, sample) => {
        const episode = new Episode(setup, sample, (await decode([opening])[0]!)[0]!);
        await playOut(workspace, [episode], decode);
        return episode.played();
      });
      return Promise.all(alone);
    });
  }

  // A batch is part of the result, so all the episodes take each turn together.
  const opened = decode(openings);
  if (!setups.some(Boolean)) return opened;
  const played = Promise.all(opened).then(async (all) => {
    const episodes = setups.map((setup, i) =>
      setup ? all[i]!.map((own, sample) => new Episode(setup, sample, own)) : [],
    );
    await playOut(workspace, episodes.flat(), decode);
    return episodes.map((own, i) => (setups[i] ? own.map((episode) => episode.played()) : all[i]!));
  });
  return questions.map(async (_, i) => (await played)[i]!);
}

/** A result for each question. One that leaves no room for a token gets empty answers, which count as truncated. */
export function sampleAnswers<Result>(
  workspace: Workspace,
  decoder: Decoder,
  questions: Question[],
  { finish, check }: Finishing<Result>,
): Promise<Result[]> {
  const open = questions.filter(({ request }) => request.maxTokens > 0 && request.count > 0);
  const start = async (signal: AbortSignal): Promise<Promise<Result>[]> => {
    const started = await startAnswering({ ...workspace, signal }, decoder, open);
    const answers = new Map(open.map((question, i) => [question, started[i]!]));
    return questions.map(async (own, i) => finish(await (answers.get(own) ?? noRoom(own.request)), i, signal));
  };
  return together(workspace.signal, start, check);
}
