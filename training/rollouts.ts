/** Sampling and verifying for hooks. */

import { ErrorBudget } from '../attempts/error-budget.ts';
import type { SampleRequest } from '../core/interfaces/engine.ts';
import type { CollectContext } from '../core/interfaces/method.ts';
import {
  type Assignment,
  type Group,
  responsePositions,
  type Trajectory,
  temperaturesFrom,
} from '../core/interfaces/trajectory.ts';
import { CUT_OFF_VERDICT } from '../core/interfaces/verifier.ts';
import { type Coordinate, seedOf } from '../core/random.ts';
import { sum } from '../core/statistics.ts';
import { sha256 } from '../infra/files.ts';
import { type Question, sampleAnswers } from '../sampling/answers.ts';
import { type Decoder, localDecoder } from '../sampling/decoder.ts';
import type { Played } from '../sampling/episodes/episode.ts';
import { together } from '../sampling/together.ts';
import type { Training } from './training.ts';

type Request = SampleRequest & { promptLength: number };

/** Where and when a step samples. */
export interface RolloutSetting {
  step: number;
  /** The number of steps that the weights have taken. */
  version: number;
  /** Decides the draws. */
  coordinate: Coordinate;
  decoder(): Decoder | Promise<Decoder>;
  /** For a step that has begun ahead of its turn: resolves when it may use the verifiers. */
  turn?(): Promise<void>;
  /** Told after each call how many tokens all calls have decoded, in this attempt or an earlier one. */
  onSampled?(tokens: number): void;
}

/** Decodes on the trainer's own engine. Each piece is a part, so a step longer than a worker's life still gets done. */
export async function policyDecoder(
  {
    attempt,
    engine,
    settings,
    versions,
    onBatch,
  }: Pick<Training, 'attempt' | 'engine' | 'settings' | 'versions' | 'onBatch'>,
  version: number,
): Promise<Decoder> {
  const source = {
    sampler: engine.sampler,
    models: [await versions.model(version)],
    id: `version ${version}`,
    parts: attempt.parts,
    batchKey: (requests: SampleRequest[]) => `sample ${version} ${sha256(JSON.stringify(requests))}`,
    onProgress: onBatch,
  };
  return localDecoder(source, settings.sampleBatch);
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

function groupOf({ chat, ...question }: Question & { request: Request }, answers: Played[], version: number): Group {
  const { sampling: _, notes, ...task }: Assignment = question.task;
  const { prefix, promptLength, temperature, stopTokens } = question.request;
  const isWhole = prefix.length > promptLength && stopTokens.includes(prefix.at(-1)!);
  const trajectoryOf = ({ tokens, logprobs, entropies, stop, episode }: Played): Trajectory => ({
    tokens: [...prefix, ...tokens],
    promptLength,
    positions: responsePositions(prefix.length, tokens.length),
    text: chat.responseText(task.prompt, [...prefix.slice(promptLength), ...tokens]),
    stop: isWhole ? 'stop' : stop,
    // A greedy token is scored at temperature 1.
    temperature: typeof temperature === 'number' ? temperature || 1 : tokens.map((_, t) => temperature[t] || 1),
    version,
    columns: { sampler: logprobs, entropy: entropies },
    ...episode,
  });
  return { task, notes, trajectories: answers.map(trajectoryOf) };
}

/** Groups are verified in any order. Errors are counted in theirs, so timing does not decide if they are too many. */
function verification(
  { attempt: { grader }, settings }: Training,
  step: number,
  counts: number[],
): { verify(group: Group, signal: AbortSignal): Promise<Group>; countErrors(group: Group): void } {
  const rules = settings.kind === 'rl' ? settings : undefined;
  const budget = new ErrorBudget(rules?.maxErrorShare ?? 1, { problems: counts.length, answers: sum(counts) });
  // Its verdict is settled, so no judge is paid for one.
  const isCutOff = ({ stop }: Trajectory): boolean => stop === 'length' && rules?.cutOff === 'wrong';
  const graded = ({ trajectories }: Group): Trajectory[] => trajectories.filter((own) => !isCutOff(own));
  return {
    async verify(group, signal) {
      const cases = graded(group).map(({ text }) => ({ task: group.task, response: text }));
      const { source, id, prompt, answer } = group.task;
      const key = `${step} ${sha256(JSON.stringify([source, id, prompt, answer, cases.map(({ response }) => response)]))}`;
      const verdicts = await grader.verdicts(key, settings.data, cases, budget.unlimited(), signal);
      const judged = (own: Trajectory): Trajectory => ({
        ...own,
        verdict: isCutOff(own) ? CUT_OFF_VERDICT : verdicts.shift()!,
      });
      return { ...group, trajectories: group.trajectories.map(judged) };
    },
    countErrors(group) {
      for (const { text, verdict } of graded(group))
        budget.spend(settings.data, { task: group.task, response: text }, verdict!);
    },
  };
}

export function rollouts(
  training: Training,
  { step, version, coordinate, decoder, turn, onSampled }: RolloutSetting,
): Pick<CollectContext, 'sample' | 'verify' | 'sampleAndVerify'> {
  const { attempt, seed, text } = training;
  let calls = 0;
  let decoded = 0;

  async function sample(tasks: Assignment[], options: Assignment['sampling'], verifies: boolean): Promise<Group[]> {
    const call = calls++;
    const questions = tasks.map((task, i) => {
      const own = { ...task, sampling: { ...options, ...task.sampling } };
      const request = requestOf(training, own, seedOf(seed, attempt.stage.name, coordinate, call, i));
      return { task, chat: text.chat(task), request };
    });
    const counts = questions.map(({ request }) => request.count);
    const { verify, countErrors } = verification(training, step, counts);
    const groups = await sampleAnswers(attempt, await decoder(), questions, {
      async finish(answers, i, signal) {
        decoded += sum(answers.map(({ tokens }) => tokens.length));
        const group = groupOf(questions[i]!, answers, version);
        if (verifies) await turn?.();
        return verifies ? verify(group, signal) : group;
      },
      check: verifies ? countErrors : undefined,
    });
    onSampled?.(decoded);
    return groups;
  }

  return {
    sample: (tasks, options) => sample(tasks, options, false),
    sampleAndVerify: (tasks, options) => sample(tasks, options, true),
    async verify(groups) {
      await turn?.();
      const counts = groups.map(({ trajectories }) => trajectories.length);
      const { verify, countErrors } = verification(training, step, counts);
      return together(attempt.signal, (signal) => groups.map((group) => verify(group, signal)), countErrors);
    },
  };
}
