import { z } from 'zod';

const torchKeys = {
  precision: z.enum(['fp32', 'bf16']).optional().describe('torch only (default: bf16 on a GPU, fp32 on a CPU)'),
  devices: z.int().positive().optional().describe('torch only: GPUs of one machine to share the work (default: 1)'),
  kvCacheGiB: z.number().positive().optional().describe('torch only: sampling goes in waves that fit it (default: 8)'),
  deterministic: z.boolean().optional().describe('torch only: false allows kernels whose results vary from run to run'),
};

export const engineSchema = z
  .strictObject({
    kind: z.enum(['tfjs', 'torch']).default('tfjs'),
    threads: z.int().positive().optional().describe('It changes rounding, so the plan fixes it for the whole run'),
    ...torchKeys,
  })
  .superRefine((spec, context) => {
    for (const key of spec.kind === 'torch' ? [] : Object.keys(torchKeys).filter((key) => key in spec)) {
      context.addIssue({ code: 'custom', path: [key], message: 'only torch has this setting. Add kind: torch' });
    }
  });
export type EngineSpec = z.infer<typeof engineSchema>;

/** An engine as a process starts it. */
export type LaunchSpec = EngineSpec & { threads: number };
