import type { BlobRef } from '../core/runs/blob.ts';
import type { ProblemSet, SettingsOf } from '../core/runs/plan.ts';
import type { Comparison, Evaluation } from '../core/runs/result.ts';
import type { RunView } from '../store/log/run-view.ts';

/** A mixture of several models' logits has no weights of its own, so its `sha256` is its name. */
export type ScoredModel = Evaluation & { sha256?: string; answers: BlobRef; isMixture: boolean };

/** What one evaluate stage found on one dataset. Its models had the same problems and budget. */
export interface Scoreboard {
  stage: string;
  /** The dataset, with the stage's name if several stages scored it. */
  title: string;
  settings: SettingsOf<'evaluate'>;
  set: ProblemSet;
  models: ScoredModel[];
  comparisons: Comparison[];
  /** The comparison of the first model with the last that is not a mixture, if there are two. */
  overall?: Comparison;
}

export const lastWithWeights = (models: ScoredModel[]): ScoredModel => models.findLast((model) => !model.isMixture)!;

export function scoreboardsOf({ stages }: Pick<RunView, 'stages'>): Scoreboard[] {
  const weightsOf = (name: string) => stages.find((stage) => stage.name === name)?.state.outcome?.output.model?.sha256;
  const boards = stages.flatMap(({ name, settings, state }) => {
    if (settings.kind !== 'evaluate' || !state.outcome) return [];
    const { evaluations = [], comparisons = [], answers = [] } = state.outcome.output;
    const isMixture = (model: string): boolean => settings.mixtures?.some((mixture) => mixture.name === model) ?? false;
    return settings.problems.map((set) => {
      const here = <T extends { dataset: string }>(items: T[]): T[] => items.filter((i) => i.dataset === set.dataset);
      const models = here(evaluations).map((evaluation) => ({
        ...evaluation,
        isMixture: isMixture(evaluation.stage),
        sha256: isMixture(evaluation.stage) ? evaluation.stage : weightsOf(evaluation.stage),
        answers: here(answers).find(({ stage }) => stage === evaluation.stage)!.blob,
      }));
      const overall = here(comparisons).find(
        ({ from, to }) => from === models[0]!.stage && to === lastWithWeights(models).stage,
      );
      return { stage: name, settings, set, models, comparisons: here(comparisons), overall };
    });
  });
  return boards.map((board) => {
    const { dataset } = board.set;
    const isRepeated = boards.some((other) => other !== board && other.set.dataset === dataset);
    return { ...board, title: isRepeated ? `${dataset} (${board.stage})` : dataset };
  });
}

/** A stage may hand on the model that it was given, as extrapolate does when no candidate wins. */
export function hasSameWeights({ models }: Scoreboard, { from, to }: Pick<Comparison, 'from' | 'to'>): boolean {
  const [a, b] = [from, to].map((name) => models.find(({ stage }) => stage === name)?.sha256);
  return a !== undefined && a === b;
}
