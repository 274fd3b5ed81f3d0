/** What methods may use beside the policy and the tasks: other models, and environments to generate from. */

import type { Attempt } from '../attempts/attempt.ts';
import type { ModelText } from '../attempts/models.ts';
import { FatalError, InputError } from '../core/errors.ts';
import type { ModelUse } from '../core/interfaces/engine.ts';
import type { ModelRole, TaskSource } from '../core/interfaces/method.ts';
import { sourcesOf, type TrainingSettings, withheldKeys } from '../core/runs/plan.ts';
import type { StoredModel } from '../core/runs/stored-model.ts';
import { isHeldBack, type Task } from '../core/text/task.ts';
import { problemKey } from '../datasets/curation/identity.ts';
import { lengthOf } from './examples.ts';
import { POLICY } from './policy.ts';

export function modelRoles(
  { plan, stage, inputs, models }: Attempt<TrainingSettings>,
  start: StoredModel,
): (role: ModelRole) => Promise<ModelUse> {
  return async (role) => {
    if (role === 'policy') return { name: POLICY };
    if (role === 'reference' && plan.recipe.lora) return { name: POLICY, adapter: false };
    const model = role === 'reference' ? start : inputs[stage.models[role] ?? '']?.model;
    if (!model)
      throw new FatalError(`A method scores under the ${role}, which stages.${stage.name}.${role} must name.`);
    return (await models.frozen(model).load()).models[0]!;
  };
}

/** An environment refuses a difficulty above its highest. */
function unlessRefused(generate: () => Task): Task | undefined {
  try {
    return generate();
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
}

/** Their problems are training ones: not of the test split or the validation share, and not scored on. */
export async function taskSources(attempt: Attempt<TrainingSettings>, text: ModelText): Promise<TaskSource[]> {
  const { plan, plugins } = attempt;
  const { settings } = attempt.stage;
  const generated = sourcesOf(plan, settings.data).filter((name) => plan.datasets[name]!.spec.env !== undefined);
  if (settings.kind !== 'rl' || settings.methods.length === 0 || generated.length === 0) return [];
  const { taskGenerator } = await import('../datasets/environments/generate.ts');
  const withheld = withheldKeys(settings);
  return Promise.all(
    generated.map(async (name): Promise<TaskSource> => {
      const { spec } = plan.datasets[name]!;
      const taskAt = await taskGenerator(spec, plugins);
      return {
        name,
        generate(difficulty, index) {
          const made =
            difficulty > (spec.difficulty ?? 0)
              ? unlessRefused(() => taskAt(index, difficulty))
              : taskAt(index, difficulty);
          if (!made) return undefined;
          const task = {
            ...made,
            id: `${made.id}-level-${difficulty}`,
            ...(name !== settings.data && { source: name }),
          };
          const isHeld = isHeldBack(task.prompt, spec.validation ?? 0, 'validation') || withheld.has(problemKey(task));
          return isHeld || lengthOf(task, text, settings) > settings.maxLength ? undefined : task;
        },
      };
    }),
  );
}
