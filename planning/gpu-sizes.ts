/** Sizes a torch stage for its GPU, from the model's shape and `engine.memoryGiB`. It never measures free memory. */

import type { EngineSpec } from '../core/recipe/engine-spec.ts';
import type { StageSpec } from '../core/recipe/stage-spec.ts';
import { engineOf, isOnPolicy, isTraining, type PlannedStage, type StageSettings } from '../core/runs/plan.ts';
import { sum } from '../core/statistics.ts';
import { aheadOf, chooseMethods } from '../methods/registry.ts';
import { readConfig } from '../models/architecture.ts';
import { isObject } from '../models/json-file.ts';
import { usesEngine } from '../stages/registry.ts';
import { trainedWeights } from '../training/policy.ts';
import type { Draft } from './draft.ts';
import type { SurveyedModel } from './models.ts';

type Stage = Omit<PlannedStage, 'plugins'>;

const GIB = 2 ** 30;
const DEFAULT_MEMORY_GIB = 80;
/** The share of GPU memory that is planned for. The rest is left for CUDA itself and for fragmentation. */
const USABLE_SHARE = 0.9;
/** Set aside for a chunk of logits and the gradient of the output head. */
const WORKING_BYTES = 4 * GIB;
/** Bytes per trained weight: its master copy, its summed gradient and Adam's two moments, all in fp32. */
const OPTIMIZER_BYTES = 16;
/** A block's activations per token, in multiples of the model's width. temper_torch/network.py has the same figure. */
const ACTIVATIONS_PER_WIDTH = 32;

/** Up to about this many rows, a decode step is bound by reading the weights, so idle slots cost little. */
const MOST_SLOTS = 256;
const SLOT_MULTIPLE = 16;
const USUAL_PROMPT = 512;
/** Choices for `microBatchTokens`, each a size that the learner pads to. Below the last, the GPU waits for the host. */
const PASS_TOKENS = [16384, 14336, 12288, 10240, 8192, 7168, 6144, 5120, 4096];
/** Padding enlarges a forward pass by at most this factor. */
const MOST_FILLED = 1.25;
/** The trace length to assume for a distill stage, whose traces have not been measured at this point. */
const LONGEST_TRACE = 16384;
/** A limit on sequences that is high enough for `microBatchTokens` alone to bound a micro-batch. */
const MICRO_BATCH = 4096;

interface Shape {
  layers: number;
  width: number;
  /** Key heads x head width: the size of one token's keys in one layer. */
  keyWidth: number;
  vocabulary: number;
}

/** From config.json, under the names that nearly every family uses. */
async function shapeOf({ folder }: SurveyedModel): Promise<Shape> {
  const config = await readConfig(folder);
  const text = isObject(config.text_config) ? config.text_config : config;
  const size = (otherwise: number, ...keys: string[]): number =>
    (keys.map((key) => text[key]).find(Number.isSafeInteger) as number | undefined) ?? otherwise;
  const width = size(4096, 'hidden_size', 'n_embd', 'd_model');
  const heads = size(1, 'num_attention_heads', 'n_head');
  return {
    layers: size(32, 'num_hidden_layers', 'n_layer', 'n_layers'),
    width,
    keyWidth: size(heads, 'num_key_value_heads') * size(width / heads, 'head_dim'),
    vocabulary: size(2 ** 17, 'vocab_size'),
  };
}

/** Bytes on each device: the weights of every model that the stage may hold at once, and what training adds. */
function residentBytes({ plan }: Draft, { settings, samplers }: Stage, models: SurveyedModel[], bytes: number): number {
  const weights = models.map(({ architecture }) => bytes * architecture.parameters);
  if (!isTraining(settings))
    return Math.max(...weights) * ('mixtures' in settings && settings.mixtures?.length ? 2 : 1);
  const { lora } = plan.recipe;
  const trained = trainedWeights(models[0]!.architecture, lora);
  // Without an adapter to turn off, a method's reference model is a second copy. So are the earlier weights that
  // asynchronous RL samples from.
  const reference = isOnPolicy(settings) && !lora ? weights[0]! : 0;
  const earlier = samplers ? weights[0]! + 4 * trained : 0;
  const { devices = 1 } = engineOf(plan, settings);
  return sum(weights) + reference + earlier + trained * (bytes + OPTIMIZER_BYTES / devices);
}

export const slotsForAnswers = (answers: number): number =>
  SLOT_MULTIPLE * Math.max(1, Math.ceil(Math.min(MOST_SLOTS, answers) / SLOT_MULTIPLE));

/** The number of slots: no more than a step's answers per device, nor than fit the KV cache at half of `maxTokens`. */
function slotsFor(settings: StageSettings, cachedTokens: number, devices: number): number {
  const answers = isOnPolicy(settings) ? (settings.prompts * settings.samples) / devices : MOST_SLOTS;
  const fitting = cachedTokens / (USUAL_PROMPT + ('maxTokens' in settings ? settings.maxTokens / 2 : 0));
  return slotsForAnswers(Math.min(answers, fitting));
}

/**
 * The activation budget of one forward pass. Training holds two passes at once, and first sets aside room for the
 * blocks' inputs of the longest sequence, which are kept even when activations are recomputed.
 */
function activationBytes(settings: StageSettings, { layers, width }: Shape, free: number, bytes: number): number {
  if (!isTraining(settings)) return free / 2;
  const longest = Math.min(
    settings.maxLength,
    isOnPolicy(settings) ? settings.maxTokens + USUAL_PROMPT : LONGEST_TRACE,
  );
  return (free - MOST_FILLED * longest * width * bytes * (2 * layers + ACTIVATIONS_PER_WIDTH)) / 2;
}

const roundedGiB = (bytes: number): number => Math.max(0.25, Math.floor((4 * bytes) / GIB) / 4);

/**
 * Fills in the sizes that the recipe's stage leaves out. The KV cache and the activations are never held at the same
 * time, so each may use all the memory that the weights leave.
 */
export async function sizeForGpu(draft: Draft, stage: Stage, given: StageSpec): Promise<void> {
  const [{ plan }, { settings }] = [draft, stage];
  if (!usesEngine(settings)) return;
  const spec = ('engine' in settings ? settings.engine : undefined) ?? plan.recipe.engine;
  const { kind, precision, devices = 1, memoryGiB } = engineOf(plan, settings);
  if (kind !== 'torch' || !(plan.device || memoryGiB)) return;

  const bytes = precision === 'fp32' ? 4 : 2;
  const models = Object.values(stage.models).flatMap((name) => draft.models.get(name) ?? []);
  const shape = await shapeOf(models[0]!);
  const usable = USABLE_SHARE * (memoryGiB ?? DEFAULT_MEMORY_GIB) * GIB - WORKING_BYTES;
  const free = usable - residentBytes(draft, stage, models, bytes);
  const kvCacheGiB = spec.kvCacheGiB ?? roundedGiB(free);
  const activationGiB = spec.activationGiB ?? roundedGiB(activationBytes(settings, shape, free, bytes));
  // Computed from `free` and not from kvCacheGiB: the slots affect rounding, and setting the cache's size must not.
  const slots = spec.slots ?? slotsFor(settings, free / (2 * shape.layers * shape.keyWidth * bytes), devices);
  const sized: EngineSpec = { ...spec, kind, kvCacheGiB, activationGiB };
  Object.assign(settings, { engine: plan.device ? { ...sized, slots } : sized });

  if ('sampleBatch' in settings && !('sampleBatch' in given)) settings.sampleBatch = slots * devices;
  if (!isTraining(settings)) return;
  const ofToken = bytes * (shape.layers * shape.width * ACTIVATIONS_PER_WIDTH + shape.vocabulary);
  settings.microBatchTokens ??=
    PASS_TOKENS.find((tokens) => tokens * ofToken <= activationGiB * GIB) ?? PASS_TOKENS.at(-1);
  if (!('microBatch' in given)) settings.microBatch = MICRO_BATCH;
  stage.samplers &&= aheadOf(chooseMethods(settings, draft.methods), settings)?.samplers;
}
