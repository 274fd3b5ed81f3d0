import { z } from 'zod';

export const chatSchema = z.strictObject({
  system: z.string().optional().describe('A system prompt for every task that has none of its own'),
  template: z.string().optional().describe("A Jinja chat template, in place of the model's"),
  templateArgs: z.record(z.string(), z.json()).optional().describe('Template variables, such as enable_thinking'),
});
export type ChatSpec = z.infer<typeof chatSchema>;
