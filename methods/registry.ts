import { z } from 'zod';
import { InputError } from '../core/errors.ts';
import type { HookName, Method } from '../core/method.ts';
import { parseOptions } from '../core/options.ts';
import type { TrainingSettings } from '../core/plan.ts';
import { suggestion } from '../core/suggestion.ts';
import { grpo } from './advantages/grpo.ts';

const ours: Method[] = [grpo];

export interface ChosenMethod {
  method: Method;
  options: unknown;
}

/** Ours, then the plug-ins'. */
export function allMethods(added: readonly Method[]): Method[] {
  const all = [...ours, ...added];
  for (const [index, method] of all.entries()) {
    if (typeof method?.name !== 'string' || typeof method.hooks !== 'object') {
      throw new InputError("Each of a plug-in's methods must be an object with name, summary and hooks.");
    }
    if (all.findIndex(({ name }) => name === method.name) < index) {
      throw new InputError(`The method "${method.name}" is defined twice. Rename the plug-in's.`);
    }
  }
  return all;
}

function refuseClashes(chosen: ChosenMethod[]): void {
  const replacers = new Map<HookName, string>();
  for (const [index, { method }] of chosen.entries()) {
    if (chosen.findIndex((other) => other.method === method) < index) {
      throw new InputError(`The method ${method.name} is listed twice. Keep one.`);
    }
    for (const hook of method.replaces ?? []) {
      const other = replacers.get(hook);
      if (other) throw new InputError(`The methods ${other} and ${method.name} both replace the ${hook}. Keep one.`);
      replacers.set(hook, method.name);
    }
  }
}

/** A stage's methods in recipe order, with their options checked. */
export function chooseMethods(
  { kind, methods }: Pick<TrainingSettings, 'kind' | 'methods'>,
  added: readonly Method[],
): ChosenMethod[] {
  const all = allMethods(added);
  const chosen = methods.map((use) => {
    const { name, ...given } = typeof use === 'string' ? { name: use } : use;
    const method = all.find((candidate) => candidate.name === name);
    if (!method) {
      const hint = suggestion(
        name,
        all.map((known) => known.name),
      );
      throw new InputError(`There is no method "${name}". ${hint} One of your own needs --plugin FILE.`);
    }
    if (method.stages && !method.stages.includes(kind)) {
      throw new InputError(`The method ${name} is for ${method.stages.join(' and ')} stages, not for ${kind}.`);
    }
    const schema = method.options ?? (ours.includes(method) ? z.strictObject({}) : undefined);
    return { method, options: parseOptions(schema, given, `the method ${name}`) };
  });
  refuseClashes(chosen);
  return chosen;
}
