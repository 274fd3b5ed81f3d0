/**
 * Lets the strategies and majority vote choose a response to each problem. Nothing here has a gold answer or a verdict.
 */

import type { BlindProblem, Working, Written } from '../../../core/interfaces/strategy.ts';
import { Random } from '../../../core/random.ts';
import type { StrategyScore } from '../../../core/runs/result.ts';
import { mean } from '../../../core/statistics.ts';
import { datasetOf } from '../../../core/text/task.ts';
import { firstResponses, mostCommon } from '../../../methods/strategies/candidates.ts';
import { type ChosenStrategy, strategyNamed } from '../../../methods/strategies/index.ts';
import { batchesOf } from '../../../sampling/answers.ts';
import { answerReader, type BlindTask } from './blind.ts';
import { voteCosts } from './equal-cost.ts';
import { type Finished, inLockstep } from './lockstep.ts';
import { Supplier, type Supplying } from './supplier.ts';

/** It bounds the prompts that are held at once. It decides the batches' shapes, so it is fixed. */
const PROBLEMS_TOGETHER = 256;
const SPARE_VOTES = 1.05;

export type Choices = (Written | undefined)[];

export interface Tried extends Pick<StrategyScore, 'name' | 'samples' | 'tokens' | 'spent' | 'undecided'> {
  choices: Choices;
  tooLong: number;
}

export interface Votes {
  /** Entry k is the cost of k + 1 votes. */
  costs: number[];
  choicesAt(samples: number): Choices;
}

export class Chooser {
  readonly #around: Supplying;
  readonly #supplier: Supplier;
  readonly #doing: string;
  readonly #problems: { task: BlindTask; problem: BlindProblem }[];

  constructor(around: Supplying, tasks: BlindTask[], doing: string) {
    const { attempt, text, set } = around;
    this.#around = around;
    this.#supplier = new Supplier(around);
    this.#doing = doing;
    this.#problems = tasks.map((task) => {
      const { verifier } = attempt.plan.datasets[datasetOf(task, set.dataset)]!.spec;
      const problem: BlindProblem = {
        prompt: task.prompt,
        chat: text.chat(task),
        room: text.context - set.maxTokens,
        random: (...coordinates) => new Random(attempt.plan.recipe.seed, attempt.stage.name, task.id, ...coordinates),
        answerIn: answerReader(verifier!, task.prompt, attempt.stage.settings.cutOff),
        noteCheck: () => {},
      };
      return { task, problem };
    });
  }

  get promptCost(): number {
    return this.#around.attempt.stage.settings.promptCost ?? 1;
  }

  /** Each strategy at each of its sizes. */
  async try(strategies: ChosenStrategy[]): Promise<Tried[]> {
    const points = strategies.flatMap((own) =>
      own.samples.map((samples) => ({ own, samples, checks: 0, undecided: 0 })),
    );
    const all = await this.#run(
      points.map((point) => (problem) => {
        const noteCheck = (gaveVerdict: boolean): void => {
          point.checks += 1;
          if (!gaveVerdict) point.undecided += 1;
        };
        return strategyNamed(point.own.name).solve({ ...problem, noteCheck }, point.samples, point.own);
      }),
    );
    return points.map(({ own, samples, checks, undecided }, i) => {
      const finished = all[i]!;
      const average = (kind: keyof Tried['spent']): number => mean(finished.map(({ spent }) => spent[kind]));
      const spent = { read: average('read'), written: average('written'), judged: average('judged') };
      return {
        name: own.label,
        samples,
        tokens: this.promptCost * spent.read + spent.written + spent.judged,
        spent,
        undecided: undecided / Math.max(1, checks),
        choices: finished.map(({ result }) => result),
        tooLong: finished.filter(({ tooLong }) => tooLong > 0).length,
      };
    });
  }

  /** Samples on from the strategies' first responses, until a vote on all of them costs at least these tokens. */
  async votes(samples: number, tokens: number): Promise<Votes> {
    const [pools = []] = await this.#run([(problem) => firstResponses(problem, samples)]);
    const prompts = pools.map(({ spent }) => this.promptCost * spent.read);
    const costs = voteCosts(
      pools.map(({ result }, i) => ({ prompt: prompts[i]!, lengths: result.map(({ length }) => length) })),
    );
    const each = (costs.at(-1)! - mean(prompts)) / samples;
    const lacking = tokens - costs.at(-1)!;
    if (lacking > 1e-9 && each > 0) return this.votes(samples + Math.ceil((SPARE_VOTES * lacking) / each), tokens);
    const choicesAt = (count: number): Choices =>
      pools.map(({ result }, i) => mostCommon(this.#problems[i]!.problem, result.slice(0, count)));
    return { costs, choicesAt };
  }

  /** For each of the ways, what it gives on each problem. */
  async #run<Result>(ways: ((problem: BlindProblem) => Working<Result>)[]): Promise<Finished<Result>[][]> {
    const lots = batchesOf(this.#problems, 1, PROBLEMS_TOGETHER);
    const finished = await this.#around.attempt.shards.each(lots.entries(), ([index, lot]) => {
      const works = lot.flatMap(({ task, problem }) => ways.map((way) => ({ task, working: way(problem) })));
      const part = lots.length > 1 ? `, part ${index + 1} of ${lots.length}` : '';
      return inLockstep(this.#supplier, works, this.#doing + part);
    });
    return ways.map((_, way) => finished.flat().filter((_own, i) => i % ways.length === way));
  }
}
