import type { z } from 'zod';
import type { ChatFormat } from './chat-format.ts';
import type { Scores } from './engine.ts';
import type { TrainingSettings } from './plan.ts';
import type { Coordinate, Random } from './random.ts';
import type { Metrics } from './records.ts';
import type { Task } from './task.ts';
import type { Group, Trajectory } from './trajectory.ts';

export interface StepContext {
  readonly step: number;
  readonly steps: number;
  readonly settings: TrainingSettings;
  /** Draws that depend only on the seed, the stage, the step and these coordinates. */
  random(...coordinates: Coordinate[]): Random;
  chat(task: Task): ChatFormat;
  /** The current weights' logprobs and entropies at each trajectory's positions. */
  score(trajectories: Trajectory[]): Promise<Scores[]>;
  /** Adds a number to the step's metrics. */
  measure(name: string, value: number): void;
}

/** Collecting may sample and verify, but only reads method state. What it returns is journalled. */
export interface CollectContext extends StepContext {
  readonly tasks: readonly Task[];
  /** Tasks from position `start` of an endless sequence of shuffled epochs. */
  draw(start: number, count: number): Task[];
  sample(tasks: Task[], options?: { samples?: number; maxTokens?: number; temperature?: number }): Promise<Group[]>;
  /** Gives each trajectory its verdict. */
  verify(groups: Group[]): Promise<Group[]>;
}

export interface LossInput extends Scores {
  trajectory: Trajectory;
}

export interface LossValue {
  /** Summed over the trajectory's positions. */
  value: number;
  /** -dValue/dlogprob at each position. */
  weights: number[];
}

/** Adds coefficient x (the sum of its trajectories' losses) / denominator to an update. */
export interface Term {
  trajectories: Trajectory[];
  coefficient: number;
  denominator: number;
  /** In place of the stage's loss hook. */
  loss?: (input: LossInput) => LossValue;
}

/** One optimizer step. */
export type Update = Term[];

export interface Decision {
  /** Ends the stage after this step, for this reason. */
  stop?: string;
  /** Multiplies the learning rate of every later step. */
  scaleRate?: number;
}

/** Each hook's input, context and output. The loss runs inside the backward pass, so it alone cannot be async. */
interface Signatures {
  selector: [count: number, CollectContext, Promise<Task[]>];
  rollout: [Task[], CollectContext, Promise<Group[]>];
  reward: [Group[], CollectContext, Promise<Group[]>];
  observe: [Group[], StepContext, Promise<void>];
  advantage: [Group[], StepContext, Promise<Group[]>];
  batcher: [Group[], StepContext, Promise<Update[]>];
  loss: [LossInput, StepContext, LossValue];
  control: [Metrics, StepContext, Promise<Decision>];
}
export type HookName = keyof Signatures;

/** What the training loop calls: the base hooks, wrapped by the recipe's methods. */
export type Hooks = {
  [Name in HookName]: (input: Signatures[Name][0], context: Signatures[Name][1]) => Signatures[Name][2];
};

export type MethodHooks<Options, State> = {
  [Name in HookName]?: (
    input: Signatures[Name][0],
    context: Signatures[Name][1] & { options: Options; state: State },
    next: (input: Signatures[Name][0]) => Signatures[Name][2],
  ) => Signatures[Name][2];
};

// biome-ignore lint/suspicious/noExplicitAny: a list of methods holds many types of options and state
export interface Method<Options = any, State = any> {
  name: string;
  summary: string;
  /** The kinds of stage that it suits (default: both). */
  stages?: TrainingSettings['kind'][];
  options?: z.ZodType<Options>;
  /** The hooks in which it never calls `next`. Two methods that replace the same hook are refused. */
  replaces?: HookName[];
  /** Its first state: JSON, which the learning hooks may change in place and the loop checkpoints. */
  state?(options: Options): State;
  hooks: MethodHooks<Options, State>;
}
