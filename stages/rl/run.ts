import type { Attempt } from '../../attempts/attempt.ts';
import { gradable } from '../../attempts/data.ts';
import type { SettingsOf } from '../../core/runs/plan.ts';
import type { StageOutput } from '../../core/runs/records.ts';
import { trainingSplit } from '../../training/examples.ts';
import { trainingStage } from '../../training/stage.ts';

export function runRl(attempt: Attempt<SettingsOf<'rl'>>): Promise<StageOutput> {
  const { settings } = attempt.stage;
  return trainingStage(attempt, async () => {
    const { tasks: all, dropped } = await trainingSplit(attempt);
    const tasks = settings.maxErrorShare === 1 ? all : gradable(all, settings.data, attempt.plan);
    return { tasks, dropped: { ...dropped, noAnswer: all.length - tasks.length } };
  });
}
