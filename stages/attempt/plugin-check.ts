import { InputError } from '../../core/errors.ts';
import type { PlannedStage } from '../../core/plan.ts';
import { pluginHashes } from '../../infra/plugins.ts';

/** The first of the stage's plug-ins whose source is not what the plan saw. */
export async function changedPlugin(
  stage: PlannedStage,
  plugins: readonly string[],
): Promise<{ name: string; isMissing: boolean } | undefined> {
  if (Object.keys(stage.plugins).length === 0) return undefined;
  const here = await pluginHashes(plugins);
  const [name] = Object.entries(stage.plugins).find(([name, hash]) => here[name] !== hash) ?? [];
  return name === undefined ? undefined : { name, isMissing: here[name] === undefined };
}

export async function refuseChangedPlugins(
  stage: PlannedStage,
  run: string,
  plugins: readonly string[],
): Promise<void> {
  const { name, isMissing } = (await changedPlugin(stage, plugins)) ?? {};
  if (name === undefined) return;
  throw new InputError(
    isMissing
      ? `This worker has no plug-in that defines the ${name}. Start it with --plugin FILE.`
      : `The plug-in that defines the ${name} is not the one that the run began with. To accept it: temper retry ${run}`,
  );
}
