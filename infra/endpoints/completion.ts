/** Parses the body of a chat completion, allowing for the differences between OpenAI-compatible servers. */
import { z } from 'zod';
import type { Reply } from '../../core/interfaces/endpoint.ts';

const text = z.string().nullish();
const texts = z.union([z.string(), z.array(z.object({ text }))]).nullish();
const part = z.object({ type: text, text, thinking: texts, summary: texts });
const likelihood = z.object({ token: z.string(), logprob: z.number().nullable() });
const count = z.int().min(0).nullish().catch(null);

export const completionSchema = z.object({
  model: text,
  choices: z
    .array(
      z.object({
        message: z.object({
          content: z.union([z.string(), z.array(part)]).nullish(),
          reasoning_content: text,
          reasoning: text,
          refusal: text.catch(null),
        }),
        finish_reason: text,
        logprobs: z
          .object({ content: z.array(likelihood.extend({ top_logprobs: z.array(likelihood) })) })
          .nullish()
          .catch(null),
      }),
    )
    .min(1),
  usage: z.object({ prompt_tokens: count, completion_tokens: count, total_tokens: count }).nullish().catch(null),
});

type Completion = z.infer<typeof completionSchema>;
type Choice = Completion['choices'][number];

/** Any other finish reason, such as DeepSeek's `insufficient_system_resource`, may leave the text cut short. */
const COMPLETE = ['stop', 'eos', 'eos_token', 'end_turn', 'stop_sequence'];
const TRUNCATED = ['length', 'model_length', 'max_tokens'];
const FILTERED = /^(content_filter|safety|recitation|prohibited_content|sensitive|refusal)/;
const TOOL_CALL = ['tool_calls', 'function_call'];
const TEXT_PARTS = ['text', 'output_text'];
const REASONING_PARTS = ['thinking', 'reasoning'];
/** Parts with no text to keep: a citation, and reasoning that the server withholds. */
const EMPTY_PARTS = ['reference', 'redacted_thinking'];

const joined = (given: z.infer<typeof texts>): string =>
  typeof given === 'string' ? given : (given ?? []).map(({ text }) => text ?? '').join('');

function partsOf({ message: { content } }: Choice): (z.infer<typeof part> & { type: string })[] {
  const parts: z.infer<typeof part>[] = Array.isArray(content) ? content : [{ text: content }];
  return parts.map((given) => ({ ...given, type: given.type ?? 'text' }));
}

/** The reply's text, preceded by its reasoning in a `<think>` block if it has any. */
export function textOf(choice: Choice): string {
  const ofType = (types: string[]): string =>
    partsOf(choice)
      .filter(({ type }) => types.includes(type))
      .map(({ text, thinking, summary }) => joined(thinking ?? summary ?? text))
      .join('');
  const reasoning = choice.message.reasoning_content || choice.message.reasoning || ofType(REASONING_PARTS);
  return `${reasoning ? `<think>\n${reasoning.trim()}\n</think>\n\n` : ''}${ofType(TEXT_PARTS)}`;
}

function refusalOf(choice: Choice, ending: string): string | undefined {
  if (FILTERED.test(ending)) return "the server's content filter stopped it";
  if (TOOL_CALL.includes(ending)) return 'the model called a tool in place of a reply';
  const types = partsOf(choice).map(({ type }) => type);
  if (choice.message.refusal || types.includes('refusal')) return 'the model declined it';
  const known = [...TEXT_PARTS, ...REASONING_PARTS, ...EMPTY_PARTS];
  return types.every((type) => known.includes(type)) ? undefined : 'the reply has a part that is not text';
}

/** Undefined if the server did not finish the reply, so that it should be asked for again. */
export function replyIn(choice: Choice, redact: (text: string) => string): Omit<Reply, 'tokens'> | undefined {
  const ending = choice.finish_reason?.toLowerCase() ?? '';
  const refused = refusalOf(choice, ending);
  if (refused) return { text: '', cutOff: false, refused };
  if (![...COMPLETE, ...TRUNCATED].includes(ending)) return undefined;
  const top = choice.logprobs?.content
    .find(({ token }) => token.trim())
    ?.top_logprobs.flatMap(({ token, logprob }) => (logprob === null ? [] : { token: redact(token), logprob }));
  return { text: redact(textOf(choice)), cutOff: TRUNCATED.includes(ending), top };
}

/** Some servers leave reasoning tokens out of `completion_tokens` but still bill them. `total_tokens` includes them. */
export function tokensOf(
  { usage }: Completion,
  estimate: { input: number; output: number },
): { input: number; output: number } {
  const input = usage?.prompt_tokens ?? estimate.input;
  return {
    input,
    output: Math.max(
      usage?.completion_tokens ?? (usage?.total_tokens ? 0 : estimate.output),
      (usage?.total_tokens ?? 0) - input,
    ),
  };
}
