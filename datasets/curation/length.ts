import type { ChatFormat } from '../../core/text/chat-format.ts';
import type { Pool } from './pool.ts';
import type { Services } from './services.ts';
import type { StepOptions } from './settings.ts';

/** Drops the tasks whose prompt is too long. Tokens are counted as the model gets them, chat template included. */
export async function dropLong(pool: Pool, services: Services, options: StepOptions<'length'>): Promise<void> {
  const { maxPromptCharacters = Infinity, maxPromptTokens } = options;
  const formats = new Map<string, ChatFormat>();
  const tooLong = (length: number, limit: number, unit: string) =>
    length > limit
      ? { reason: 'too-long', detail: `its prompt has ${length} ${unit}; the limit is ${limit}` }
      : undefined;
  await pool.sift(async (task, _, dataset) => {
    const characters = task.prompt.reduce((sum, { content }) => sum + content.length, 0);
    const drop = tooLong(characters, maxPromptCharacters, 'characters');
    if (drop || maxPromptTokens === undefined) return drop;
    const source = task.source ?? dataset;
    if (!formats.has(source)) formats.set(source, await services.chat(source));
    return tooLong(formats.get(source)!.promptTokens(task.prompt).length, maxPromptTokens, 'tokens');
  });
}
