/** Sampling from a frozen model, batch by batch, for every stage that scores one or learns from one. */
import type { SampleRequest } from '../core/engine.ts';
import type { EvaluateSettings, ExtrapolateSettings, ProblemSet, PromoteSettings } from '../core/plan.ts';
import { seedOf } from '../core/random.ts';
import type { Answer, AnsweredProblem } from '../core/result.ts';
import { mean, sum } from '../core/statistics.ts';
import type { Task } from '../core/task.ts';
import type { Verdict } from '../core/verifier.ts';
import type { Attempt } from './attempt/attempt.ts';
import { ErrorBudget } from './attempt/error-budget.ts';
import type { FrozenModel, ModelText } from './attempt/models.ts';
import { stopwatch } from './attempt/pace.ts';

export type Sampling = Pick<SampleRequest, 'maxTokens' | 'topP' | 'topK'> & { samples: number; temperature: number };
export type Response = Omit<Answer, 'verdict'>;
export type ScoringAttempt = Attempt<EvaluateSettings | ExtrapolateSettings | PromoteSettings>;

const CUT_OFF_WARNING_SHARE = 0.5;

export const CUT_OFF_VERDICT: Verdict = { verdict: 'wrong', reward: 0, reason: 'cut off at maxTokens' };

/** Batches of as many prompts as give at most `sampleBatch` answers. Their shapes affect rounding, so they are fixed. */
export function batchesOf<T>(prompts: readonly T[], samples: number, sampleBatch: number): T[][] {
  const size = Math.max(1, Math.floor(sampleBatch / samples));
  return Array.from({ length: Math.ceil(prompts.length / size) }, (_, i) => prompts.slice(i * size, (i + 1) * size));
}

/** One batch of responses. A task's draws are the same under every model, which makes paired differences less noisy. */
export async function respond(
  { plan, stage, signal }: Attempt,
  model: FrozenModel,
  text: ModelText,
  tasks: readonly Task[],
  { samples, maxTokens, temperature, topP, topK }: Sampling,
): Promise<Response[][]> {
  const requests = tasks.map((task): SampleRequest => {
    const { stopTokens } = text.chat(task);
    const prefix = text.chat(task).promptTokens(task.prompt);
    const room = Math.min(maxTokens, text.context - prefix.length);
    const seed = seedOf(plan.recipe.seed, stage.name, task.id);
    return { prefix, count: samples, maxTokens: room, temperature, topP, topK, stopTokens, seed };
  });
  const fitting = requests.filter((request) => request.maxTokens > 0);
  const { engine, models } = await model.load();
  const completions = fitting.length > 0 ? await engine.sample({ models, requests: fitting }, signal) : [];
  return tasks.map((task, i) => {
    const own = completions[fitting.indexOf(requests[i]!)];
    if (!own) return Array.from({ length: samples }, () => ({ text: '', length: 0, cutOff: true }));
    return own.map(({ tokens, stop }) => ({
      text: text.chat(task).responseText(task.prompt, tokens),
      length: tokens.length,
      cutOff: stop === 'length',
    }));
  });
}

async function gradedAnswers(
  attempt: ScoringAttempt,
  { model, label }: { model: FrozenModel; label: string },
  dataset: string,
  tasks: Task[],
  sampling: Sampling,
): Promise<Answer[][]> {
  const { settings } = attempt.stage;
  const text = await attempt.models.text(model.files, settings, dataset);
  const answers: Answer[][] = [];
  const elapsed = stopwatch();
  const size = { problems: tasks.length, answers: tasks.length * sampling.samples };
  const budget = new ErrorBudget(settings.maxErrorShare, size);
  const fresh = { tasks: 0, tokens: 0 };
  for (const [index, batch] of batchesOf(tasks, sampling.samples, settings.sampleBatch).entries()) {
    attempt.progress({
      doing: `scoring ${label} on ${dataset}${sampling.temperature === 0 ? ', greedy' : ''}`,
      step: answers.length,
      steps: tasks.length,
      ...(fresh.tasks > 0 && {
        tokensPerSecond: fresh.tokens / elapsed(),
        secondsLeft: (elapsed() / fresh.tasks) * (tasks.length - answers.length),
      }),
    });
    const key = JSON.stringify([model.id, dataset, tasks.length, sampling, settings.sampleBatch, index]);
    const responses = await attempt.parts.once(`sample ${key}`, async () => {
      const sampled = await respond(attempt, model, text, batch, sampling);
      fresh.tasks += batch.length;
      fresh.tokens += sum(sampled.flat().map((response) => response.length));
      return sampled;
    });
    const cases = batch.flatMap((task, i) => responses[i]!.map((response) => ({ task, response: response.text })));
    const verdicts = await attempt.grader.verdicts(key, dataset, cases, budget);
    const judged = (response: Response, verdict: Verdict): Answer => ({
      ...response,
      verdict: response.cutOff && settings.cutOff === 'wrong' ? CUT_OFF_VERDICT : verdict,
    });
    answers.push(...responses.map((own) => own.map((response) => judged(response, verdicts.shift()!))));
  }
  return answers;
}

/** What a model writes for each problem, with verdicts. */
export async function answerProblems(
  attempt: ScoringAttempt,
  subject: { model: FrozenModel; label: string },
  { dataset, samples, maxTokens }: ProblemSet,
  tasks: Task[],
  { greedy = false } = {},
): Promise<AnsweredProblem[]> {
  const { temperature, topP, topK } = attempt.stage.settings;
  const sampled = await gradedAnswers(attempt, subject, dataset, tasks, {
    samples,
    maxTokens,
    temperature,
    topP,
    topK,
  });
  const alsoGreedy = greedy && temperature > 0;
  const best = alsoGreedy
    ? await gradedAnswers(attempt, subject, dataset, tasks, { samples: 1, maxTokens, temperature: 0 })
    : [];
  return tasks.map(({ id, prompt, answer }, i) => ({ id, prompt, answer, samples: sampled[i]!, greedy: best[i]?.[0] }));
}

/** Says so when a score tells more about the length limit than about the model. */
export function warnIfCutOff(
  attempt: ScoringAttempt,
  label: string,
  set: ProblemSet,
  problems: AnsweredProblem[],
): void {
  const share = mean(problems.flatMap((problem) => problem.samples.map((answer) => Number(answer.cutOff))));
  if (share < CUT_OFF_WARNING_SHARE) return;
  attempt.warn(
    `${Math.round(share * 100)}% of the answers of ${label} on ${set.dataset} were cut off at ${set.maxTokens} tokens. ` +
      `Raise stages.${attempt.stage.name}.maxTokens.`,
  );
}
