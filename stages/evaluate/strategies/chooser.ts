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
import { COST_TOLERANCE, voteCosts } from './equal-cost.ts';
import { type Finished, inLockstep } from './lockstep.ts';
import { Supplier, type SupplierOptions } from './supplier.ts';

/**
 * Limits the prompts in memory. It affects the batches' shapes, and so the results, and must not depend on the machine.
 */
const PROBLEMS_TOGETHER = 256;
/** Sample this much more than the estimate, so that one more round usually reaches the target cost. */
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
  readonly #options: SupplierOptions;
  readonly #supplier: Supplier;
  readonly #doing: string;
  readonly #problems: { task: BlindTask; problem: BlindProblem }[];

  constructor(options: SupplierOptions, tasks: BlindTask[], doing: string) {
    const { attempt, text, set } = options;
    this.#options = options;
    this.#supplier = new Supplier(options);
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
    return this.#options.attempt.stage.settings.promptCost ?? 1;
  }

  /** Each strategy at each of its sizes. */
  async try(strategies: ChosenStrategy[]): Promise<Tried[]> {
    const points = strategies.flatMap((strategy) =>
      strategy.samples.map((samples) => ({ strategy, samples, checks: 0, undecided: 0 })),
    );
    const all = await this.#run(
      points.map((point) => (problem) => {
        const noteCheck = (gaveVerdict: boolean): void => {
          point.checks += 1;
          if (!gaveVerdict) point.undecided += 1;
        };
        return strategyNamed(point.strategy.name).solve({ ...problem, noteCheck }, point.samples, point.strategy);
      }),
    );
    return points.map(({ strategy, samples, checks, undecided }, i) => {
      const finished = all[i]!;
      const average = (kind: keyof Tried['spent']): number => mean(finished.map(({ spent }) => spent[kind]));
      const spent = { read: average('read'), written: average('written'), judged: average('judged') };
      return {
        name: strategy.label,
        samples,
        tokens: this.promptCost * spent.read + spent.written + spent.judged,
        spent,
        undecided: undecided / Math.max(1, checks),
        choices: finished.map(({ result }) => result),
        tooLong: finished.filter(({ tooLong }) => tooLong > 0).length,
      };
    });
  }

  /**
   * The majority-vote baseline. Adds to the strategies' first responses until voting on all costs at least `tokens`.
   */
  async votes(samples: number, tokens: number): Promise<Votes> {
    const [pools = []] = await this.#run([(problem) => firstResponses(problem, samples)]);
    const prompts = pools.map(({ spent }) => this.promptCost * spent.read);
    const costs = voteCosts(
      pools.map(({ result }, i) => ({ prompt: prompts[i]!, lengths: result.map(({ length }) => length) })),
    );
    const each = (costs.at(-1)! - mean(prompts)) / samples;
    const lacking = tokens - costs.at(-1)!;
    if (lacking > COST_TOLERANCE && each > 0)
      return this.votes(samples + Math.ceil((SPARE_VOTES * lacking) / each), tokens);
    const choicesAt = (count: number): Choices =>
      pools.map(({ result }, i) => mostCommon(this.#problems[i]!.problem, result.slice(0, count)));
    return { costs, choicesAt };
  }

  /** Runs each solver on each problem. The result has shape [solvers][problems]. */
  async #run<Result>(solvers: ((problem: BlindProblem) => Working<Result>)[]): Promise<Finished<Result>[][]> {
    const batches = batchesOf(this.#problems, 1, PROBLEMS_TOGETHER);
    const finished = await this.#options.attempt.shards.each(batches.entries(), ([index, batch]) => {
      const works = batch.flatMap(({ task, problem }) => solvers.map((solver) => ({ task, working: solver(problem) })));
      const part = batches.length > 1 ? `, part ${index + 1} of ${batches.length}` : '';
      return inLockstep(this.#supplier, works, this.#doing + part);
    });
    return solvers.map((_, index) => finished.flat().filter((_result, i) => i % solvers.length === index));
  }
}
