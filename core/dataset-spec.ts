import { z } from 'zod';
import { chatSchema } from './chat-spec.ts';
import { verifierSchema } from './verifier.ts';

export const datasetSchema = z
  .strictObject({
    path: z
      .union([z.string(), z.array(z.string()).min(1)])
      .optional()
      .describe('Files, folders, globs, s3:// or hf://datasets/ URLs'),
    env: z.string().optional().describe('A generated environment, in place of path'),
    size: z.int().positive().optional().describe('How many problems env generates (default 1000)'),
    split: z.enum(['train', 'test']).optional().describe("Which of env's two disjoint sets of problems"),
    difficulty: z.int().min(0).optional(),
    seed: z.int().optional().describe("The seed of env (default 0). The recipe's seed does not change the problems"),
    options: z.record(z.string(), z.json()).optional().describe('Options of env'),
    verifier: verifierSchema.optional(),
    validation: z.number().min(0).max(1).optional().describe('The share held back from training'),
    limit: z.int().positive().optional().describe('Use only the first so many tasks'),
    chat: chatSchema.optional(),
  })
  .refine((dataset) => (dataset.path === undefined) !== (dataset.env === undefined), 'give either path or env');
export type DatasetSpec = z.infer<typeof datasetSchema>;

/** A data file as the plan found it. A run reads exactly these, and fails if one has changed since. */
export interface PinnedFile {
  location: string;
  size: number;
  /** Changes when the content does: a SHA-256, an ETag or a hub object id. */
  version: string;
}

export interface PinnedDataset {
  name: string;
  spec: DatasetSpec;
  files: PinnedFile[];
}
