/** What the methods that teach a model to check itself share. */
import type { ControlContext, StepContext, Term, Update } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import type { Metrics } from '../../core/runs/records.ts';
import { mean } from '../../core/statistics.ts';

const MOST_UNFIT = 0.5;

/** A group of gradings, not of solutions. Groups with the same `riseCheck` note have their rewards compared. */
export const isCheck = ({ notes }: Group): boolean => notes?.riseCheck !== undefined;
export const solving = (groups: readonly Group[]): Group[] => groups.filter((group) => !isCheck(group));

/** One trained token after a prefix, with a label of 0 or 1. */
export function labelled({ version }: Trajectory, prefix: number[], token: number, label: boolean): Trajectory {
  return {
    tokens: [...prefix, token],
    promptLength: prefix.length,
    positions: [prefix.length],
    text: '',
    stop: 'stop',
    temperature: 1,
    version,
    columns: { label: [Number(label)] },
  };
}

/** Weights of n / (2 x the size of its class), so that saying "correct" of everything does not pay. */
export function balanced(examples: Trajectory[]): Trajectory[] {
  const positive = mean(examples.map(({ columns }) => columns.label![0]!));
  return examples.map((own) => ({ ...own, weight: 0.5 / (own.columns.label![0] ? positive : 1 - positive) }));
}

/** The term of some labelled examples. The step's weighted mean of its loss becomes the metric of this name. */
export function labelTerm(
  metric: string,
  loss: NonNullable<Term['loss']>,
  { options: { coefficient }, measure }: StepContext & { options: { coefficient: number } },
): (trajectories: Trajectory[]) => Term {
  let [total, weights] = [0, 0];
  const measured: Term['loss'] = (input) => {
    const [result, { weight = 1 }] = [loss(input), input.trajectory];
    total += weight * result.value;
    weights += weight;
    measure(metric, total / weights);
    return result;
  };
  return (trajectories) => ({ trajectories, coefficient, denominator: trajectories.length, loss: measured });
}

/** Deals the trajectories out among a step's updates, each of which gains a term. */
export function dealt(updates: Update[], trajectories: Trajectory[], termOf: (own: Trajectory[]) => Term): Update[] {
  if (trajectories.length === 0) return updates;
  const all = updates.length > 0 ? updates : [[]];
  return all.map((update, index) => {
    const own = trajectories.filter((_, i) => i % all.length === index);
    return own.length > 0 ? [...update, termOf(own)] : update;
  });
}

export function warnIfUnfit(name: string, { checksTooLong = 0 }: Metrics, { settings, warn }: ControlContext): void {
  if (checksTooLong <= MOST_UNFIT) return;
  warn(
    `${name}: most checks did not fit in ${settings.maxLength} tokens, and were left out. Shorten its template, or raise maxLength.`,
  );
}
