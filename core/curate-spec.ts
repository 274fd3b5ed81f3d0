import { z } from 'zod';

/** The settings of a curate stage, beside those that every stage has. */
export const curateSettings = {
  data: z.string().describe('The dataset to curate. Later stages that name it get the kept tasks'),
  decontaminate: z.array(z.string()).default([]).describe('Datasets whose problems must not be trained on'),
  maxPromptTokens: z.int().positive().optional(),
};
export type CurateSettings = z.infer<z.ZodObject<typeof curateSettings>>;

/** What the plan must supply to a curate stage. */
export function curateNeeds(settings: CurateSettings): {
  /** Every dataset that it reads. */
  datasets: string[];
  /** The name under which later stages find the kept tasks. */
  output: string;
  tokenizer: boolean;
  engine: boolean;
} {
  return {
    datasets: [settings.data, ...settings.decontaminate],
    output: settings.data,
    tokenizer: settings.maxPromptTokens !== undefined,
    engine: false,
  };
}
