import { z } from 'zod';
import { curateSettings } from '../../datasets/curation/settings.ts';
import { endpointTeacher } from '../interfaces/endpoint.ts';
import { chatSchema } from './chat-spec.ts';
import { engineSchema } from './engine-spec.ts';
import { countUpTo, formatLimit, LIMITS } from './limits.ts';
import { initSchema } from './model-spec.ts';

export const nameSchema = z
  .string()
  .regex(/^[A-Za-z0-9][\w-]{0,63}$/, 'use letters, digits, - and _, at most 64 of them');

const factor = z.number().positive().max(LIMITS.coefficient);
const share = z.number().min(0).max(1);
const oneOrMore = <T extends z.ZodType>(item: T) => z.union([item, z.array(item).min(1)]);

const plainModel = z.union([z.string().min(1), z.strictObject({ init: initSchema })]);
export const modelSchema = z
  .union([...plainModel.options, z.strictObject({ alias: nameSchema, fallback: plainModel.optional() })])
  .describe('A hub id, folder, s3:// URL, alias:NAME, run:ID/STAGE, { alias, fallback } or { init }');
export type ModelSpec = z.infer<typeof modelSchema>;

const common = {
  name: nameSchema.optional().describe('Default: the kind'),
  taskQueue: z.string().min(1).optional().describe('Run this stage on the workers of another task queue'),
  chat: chatSchema.optional(),
  engine: engineSchema.optional().describe("In place of the recipe's"),
};

const sharded = {
  shardBatches: countUpTo(LIMITS.batch)
    .optional()
    .describe("Decode batches per shard activity (default: 4, and a toy's are not spread)"),
};

const starting = {
  from: nameSchema.optional().describe('The earlier stage, or "base", whose model it takes (default: the latest)'),
};

const sampling = {
  maxTokens: countUpTo(LIMITS.tokens)
    .optional()
    .describe('New tokens per answer (default: 512, or half of what the model holds)'),
  temperature: z.number().min(0).max(LIMITS.temperature).default(1),
  sampleBatch: countUpTo(LIMITS.batch).optional().describe('Answers decoded together'),
};

const grading = {
  maxErrorShare: share.default(0.5).describe('Fail when more than this share of a batch of verdicts are errors'),
};

const scoring = {
  ...sharded,
  ...sampling,
  ...grading,
  samples: countUpTo(LIMITS.samples).default(4),
  topP: z.number().positive().max(1).optional(),
  topK: countUpTo(LIMITS.tokens).optional(),
  cutOff: z.enum(['wrong', 'graded']).default('wrong').describe('What an answer that reaches maxTokens counts as'),
  allowOverlap: z
    .boolean()
    .optional()
    .describe('Let the recipe train on the problems that this stage scores on. The scores are marked'),
};

const methodUse = z.union([z.string(), z.looseObject({ name: z.string() })]);
export type MethodUse = z.infer<typeof methodUse>;

const training = {
  ...common,
  ...starting,
  ...sampling,
  data: z.string(),
  steps: countUpTo(LIMITS.steps).optional(),
  epochs: z.number().positive().max(LIMITS.steps).optional().describe('In place of steps (default: 1)'),
  learningRate: z.number().min(0).max(LIMITS.learningRate).optional(),
  warmup: z.int().min(0).max(LIMITS.steps).default(0).describe('Steps over which the learning rate rises'),
  decay: z.enum(['none', 'linear', 'cosine']).default('none'),
  beta1: z.number().min(0).lt(1).default(0.9),
  beta2: z.number().min(0).lt(1).default(0.999),
  weightDecay: z.number().min(0).max(LIMITS.weightDecay).default(0),
  maxGradNorm: z.number().min(0).max(LIMITS.coefficient).default(1).describe('0 turns clipping off'),
  microBatch: countUpTo(LIMITS.batch).optional().describe('The most sequences in one forward and backward pass'),
  microBatchTokens: countUpTo(LIMITS.tokens)
    .optional()
    .describe('The most tokens in one forward and backward pass (default on a GPU: from engine.memoryGiB)'),
  maxLength: countUpTo(LIMITS.tokens).optional().describe('Tokens of prompt and answer together'),
  snapshotEvery: countUpTo(LIMITS.steps)
    .optional()
    .describe('Steps between the snapshots that extrapolation reads (default: ten in all)'),
  methods: z.array(methodUse).default([]),
  teacher: z
    .union([...modelSchema.options, endpointTeacher])
    .optional()
    .describe(
      "A model or an earlier stage's name, that writes traces or scores answers; or { endpoint }, that writes traces",
    ),
  teacherBase: modelSchema.optional().describe('The teacher as it was before its own training'),
};

const curate = z.strictObject({ kind: z.literal('curate'), ...common, ...starting, ...sharded, ...curateSettings });

const distill = z.strictObject({
  kind: z.literal('distill'),
  ...training,
  ...sharded,
  batchSize: countUpTo(LIMITS.batch).default(8),
  samples: countUpTo(LIMITS.samples)
    .optional()
    .describe("Per prompt: a teacher's traces (1), on-policy answers (4) or rollouts (4)"),
  rollouts: nameSchema.optional().describe('An earlier rl stage, whose correct answers are the traces'),
});

const rl = z
  .strictObject({
    kind: z.literal('rl'),
    ...training,
    ...grading,
    temperature: z.number().positive().max(LIMITS.temperature).default(1),
    prompts: countUpTo(LIMITS.batch).default(8),
    samples: countUpTo(LIMITS.samples).default(8),
    // The plan fills the default in, so that a stored run's `graded` can be told from a recipe that now asks for `wrong`.
    cutOff: z
      .enum(['wrong', 'graded'])
      .optional()
      .describe('What an answer that reaches maxTokens counts as (default: wrong)'),
  })
  .refine(({ prompts, samples }) => prompts * samples <= LIMITS.batch, {
    error: `prompts x samples is the number of answers in a step, and its limit is ${formatLimit(LIMITS.batch)}`,
    when: ({ issues }) => issues.length === 0,
  });

export const EXTRAPOLATIONS = ['relex', 'linear-extrapolate'] as const;

const extrapolate = z.strictObject({
  kind: z.literal('extrapolate'),
  ...common,
  from: nameSchema.optional().describe('The distill or rl stage to extrapolate (default: the latest)'),
  ...scoring,
  method: z.enum(EXTRAPOLATIONS).default('relex'),
  factors: z.array(factor).min(1).max(LIMITS.repeats).default([2, 4, 8]).describe('Multiples of the last step to try'),
  data: z.string().optional().describe('Default: the validation share of the data last trained on'),
  limit: countUpTo(LIMITS.problems).optional().describe('Score at most so many problems'),
});

export const MERGES = ['linear', 'ties', 'dare'] as const;
export type MergeMethod = (typeof MERGES)[number];

const merge = z.strictObject({
  kind: z.literal('merge'),
  name: common.name,
  taskQueue: common.taskQueue,
  models: z.array(nameSchema).min(2).describe('Names of earlier stages, and "base"'),
  method: z.enum(MERGES).default('linear'),
  from: nameSchema.optional().describe('The model that changes are measured from (default: their latest common start)'),
  weights: z.array(factor).optional().describe('One for each model (default: 1)'),
  density: z.number().positive().max(1).optional().describe('The share of each change kept (ties: 0.2, dare: 0.5)'),
  scale: factor.default(1).describe('Multiplies the merged change'),
});

const logitsExtrapolate = z.strictObject({
  name: z.literal('logits-extrapolate'),
  from: nameSchema.optional().describe('The distill or rl stage whose change is extended (default: the latest)'),
  factor: factor.optional().describe('Multiplies its change to the logits (default 1.5)'),
});

const evaluatedData = z.strictObject({
  name: z.string(),
  samples: countUpTo(LIMITS.samples).optional(),
  maxTokens: countUpTo(LIMITS.tokens).optional(),
  split: z.enum(['all', 'train', 'validation']).optional(),
});

const evaluate = z.strictObject({
  kind: z.literal('evaluate'),
  ...common,
  ...scoring,
  data: oneOrMore(z.union([z.string(), evaluatedData])),
  models: z.array(z.string()).min(1).optional().describe('Names of stages, and "base" (default: all)'),
  methods: z
    .array(z.union([logitsExtrapolate.shape.name, logitsExtrapolate]))
    .optional()
    .describe('Each is scored as one more model'),
  strategies: z.array(methodUse).optional().describe('Ways to spend more tokens on a problem, tried on the last model'),
  promptCost: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .optional()
    .describe("What a strategy's prompt token costs, in written ones (default 1)"),
  greedy: z.boolean().default(true).describe('Also score one greedy answer per problem'),
  probe: z.boolean().default(true).describe('Ask the model to complete test questions, to find contamination'),
});

const promote = z.strictObject({
  kind: z.literal('promote'),
  ...common,
  ...starting,
  ...scoring,
  alias: nameSchema,
  data: z.string().optional().describe('Default: the validation share of the data last trained on'),
  limit: countUpTo(LIMITS.problems).optional().describe('Score at most so many problems of each dataset'),
  metric: z
    .string()
    .regex(/^(pass|maj)@[1-9]\d*$/, 'use pass@K or maj@K')
    .default('pass@1'),
  guards: z.array(z.string()).default([]).describe('Datasets on which the model must not get worse'),
  rule: z.enum(['better', 'not-worse']).default('better'),
  margin: share.optional().describe('better: the gain to pass (default 0). not-worse: the loss allowed (default 0.02)'),
  approval: z.boolean().default(false).describe('Wait for a person before the alias moves'),
  approvalHours: z
    .number()
    .positive()
    .max(LIMITS.hours)
    .default(168)
    .describe('An approval not given by then is a refusal'),
});

export const stageSchema = z.discriminatedUnion('kind', [curate, distill, rl, extrapolate, merge, evaluate, promote]);
export type StageSpec = z.infer<typeof stageSchema>;
export type StageKind = StageSpec['kind'];
export type SpecOf<Kind extends StageKind> = Extract<StageSpec, { kind: Kind }>;
