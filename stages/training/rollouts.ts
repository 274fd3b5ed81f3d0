/** Sampling and verifying for hooks. */
import type { Completion, SampleRequest } from '../../core/engine.ts';
import type { CollectContext } from '../../core/method.ts';
import { type Coordinate, seedOf } from '../../core/random.ts';
import { sum } from '../../core/statistics.ts';
import {
  type Assignment,
  type Group,
  responsePositions,
  type Trajectory,
  temperaturesFrom,
} from '../../core/trajectory.ts';
import { sha256 } from '../../infra/files.ts';
import { CUT_OFF_VERDICT } from '../answering.ts';
import { ErrorBudget } from '../attempt/error-budget.ts';
import type { Played } from '../episodes/episode.ts';
import { play } from '../episodes/play.ts';
import type { Decode } from './decoding.ts';
import type { Training } from './training.ts';

type Request = SampleRequest & { promptLength: number };

/** Runs of requests that give at most `sampleBatch` answers. Their shapes affect rounding, so nothing else decides them. */
function decodeBatches(requests: readonly Request[], sampleBatch: number): Request[][] {
  const batches: Request[][] = [];
  let room = 0;
  for (const request of requests) {
    if (request.count > room) {
      batches.push([]);
      room = sampleBatch;
    }
    batches.at(-1)!.push(request);
    room -= request.count;
  }
  return batches;
}

function requestOf({ settings, text }: Training, task: Assignment, seed: number): Request {
  const { samples = settings.samples, maxTokens = settings.maxTokens, prefix = [] } = task.sampling ?? {};
  const { temperature = settings.temperature } = task.sampling ?? {};
  const { stopTokens } = text.chat(task);
  const prompt = text.chat(task).promptTokens(task.prompt);
  const isComplete = stopTokens.includes(prefix.at(-1) ?? -1);
  const room = isComplete ? 0 : Math.min(maxTokens, settings.maxLength - prompt.length) - prefix.length;
  return {
    prefix: [...prompt, ...prefix],
    promptLength: prompt.length,
    count: samples,
    maxTokens: room,
    temperature: temperaturesFrom(temperature, prefix.length, room),
    stopTokens,
    seed,
  };
}

/** For a request with no room left, or whose prefix is a whole answer. */
function nothingNew({ prefix, promptLength, count, stopTokens }: Request): Completion[] {
  const stop = prefix.length > promptLength && stopTokens.includes(prefix.at(-1)!) ? 'stop' : 'length';
  return Array.from({ length: count }, () => ({ tokens: [], logprobs: [], entropies: [], stop }));
}

/** A method may ask for more answers to one prompt than a batch has room for. */
function piecesOf(request: Request, most: number): Request[] {
  if (request.count <= most) return [request];
  return Array.from({ length: Math.ceil(request.count / most) }, (_, piece) => ({
    ...request,
    count: Math.min(most, request.count - piece * most),
    seed: seedOf(request.seed, 'piece', piece),
  }));
}

/**
 * `version` is the number of steps that the weights have taken, and `coordinate` decides the draws. After each call,
 * `onSampled` is told how many tokens all calls have decoded, in this attempt or an earlier one.
 */
export function sampler(
  training: Training,
  { version, coordinate, decode }: { version: number; coordinate: Coordinate; decode: Decode },
  onSampled?: (tokens: number) => void,
): CollectContext['sample'] {
  const { attempt, settings, seed, text } = training;
  let calls = 0;
  let decoded = 0;
  return async (tasks, options) => {
    const call = calls++;
    const requests = tasks.map((task, i) => {
      const own = { ...task, sampling: { ...options, ...task.sampling } };
      return requestOf(training, own, seedOf(seed, attempt.stage.name, coordinate, call, i));
    });
    const pieces = requests.map((request) => piecesOf(request, Math.max(settings.sampleBatch, settings.samples)));
    const open = pieces.flat().filter(({ maxTokens, count }) => maxTokens > 0 && count > 0);
    const taskOf = new Map(pieces.flatMap((own, i) => own.map((piece) => [piece, tasks[i]!])));
    const completions = await play(attempt, open, {
      text,
      tasks: open.map((piece) => taskOf.get(piece)!),
      decode: async (turn) => (await decode(decodeBatches(turn, settings.sampleBatch))).flat(),
      onWork: training.onBatch,
    });
    const sampled = new Map(open.map((request, i) => [request, completions[i]!]));
    decoded += sum(completions.flat().map(({ tokens }) => tokens.length));
    onSampled?.(decoded);
    return tasks.map(({ sampling: _, notes, ...task }, i): Group => {
      const { prefix, promptLength, temperature } = requests[i]!;
      const trajectoryOf = ({ tokens, logprobs, entropies, stop, episode }: Played): Trajectory => ({
        tokens: [...prefix, ...tokens],
        promptLength,
        positions: responsePositions(prefix.length, tokens.length),
        text: text.chat(task).responseText(task.prompt, [...prefix.slice(promptLength), ...tokens]),
        stop,
        // A greedy token is scored at temperature 1.
        temperature: typeof temperature === 'number' ? temperature || 1 : tokens.map((_, t) => temperature[t] || 1),
        version,
        columns: { sampler: logprobs, entropy: entropies },
        ...episode,
      });
      const own = pieces[i]!.flatMap((piece) => sampled.get(piece) ?? nothingNew(piece));
      return { task, notes, trajectories: own.map(trajectoryOf) };
    });
  };
}

export function verifier({ attempt: { grader }, settings }: Training, step: number): CollectContext['verify'] {
  const rules = settings.kind === 'rl' ? settings : undefined;
  // Its verdict is settled, so no judge is paid for one.
  const isCutOff = ({ stop }: Trajectory): boolean => stop === 'length' && rules?.cutOff === 'wrong';
  return async (groups) => {
    const cases = groups.flatMap(({ task, trajectories }) =>
      trajectories.filter((trajectory) => !isCutOff(trajectory)).map(({ text }) => ({ task, response: text })),
    );
    const asked = sha256(JSON.stringify(cases.map(({ task, response }) => [task.id, response])));
    const answers = sum(groups.map(({ trajectories }) => trajectories.length));
    const budget = new ErrorBudget(rules?.maxErrorShare ?? 1, { problems: groups.length, answers });
    const verdicts = await grader.verdicts(`${step} ${asked}`, settings.data, cases, budget);
    const judged = (trajectory: Trajectory): Trajectory => ({
      ...trajectory,
      verdict: isCutOff(trajectory) ? CUT_OFF_VERDICT : verdicts.shift()!,
    });
    return groups.map((group) => ({ ...group, trajectories: group.trajectories.map(judged) }));
  };
}
