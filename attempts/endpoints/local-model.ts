import type { Question } from '../../core/interfaces/endpoint.ts';
import type { Engine, SampleCall } from '../../core/interfaces/engine.ts';
import { seedOf } from '../../core/random.ts';
import type { Exchange } from '../../infra/endpoints/chat-completions.ts';
import { loadChatFormat } from '../../models/chat/chat.ts';
import { readOutline } from '../../models/outline.ts';

export type LoadModel = () => Promise<{ engine: Engine; models: SampleCall['models'] }>;

/**
 * Answers as a server would. Questions are not batched, since a batch's shape affects rounding and would depend on
 * timing.
 */
export async function localModel(
  folder: string,
  load: LoadModel,
  signal: AbortSignal,
  onProgress?: () => void,
): Promise<(question: Question) => Promise<Exchange>> {
  const [chat, { context }] = [await loadChatFormat(folder, {}), await readOutline(folder)];
  return async ({ messages, maxTokens, temperature = 0, seed = 0, topLogprobs }) => {
    const prefix = chat.promptTokens(messages);
    if (prefix.length >= context)
      return { kind: 'refused', why: `it takes ${prefix.length} tokens, and the model holds ${context}` };
    const { engine, models } = await load();
    const room = Math.min(maxTokens, context - prefix.length);
    const request = { prefix, count: 1, maxTokens: room, temperature, stopTokens: chat.stopTokens, seed: seedOf(seed) };
    const { tokens, stop } = (await engine.sampler.sample({ models, requests: [request], onProgress }, signal))[0]![0]!;
    const first = tokens.findIndex((token) => chat.decode([token]).trim());
    let top: { token: string; logprob: number }[] | undefined;
    if (topLogprobs && first >= 0) {
      const before = [...prefix, ...tokens.slice(0, first + 1)];
      const sequences = [{ tokens: before, positions: [before.length - 1], targets: [tokens[first]!] }];
      const [scores] = await engine.learner.score(
        { model: models[0]!, sequences, microBatch: 1, topK: topLogprobs },
        signal,
      );
      const likeliest = scores!.top![0]!;
      top = likeliest.tokens.map((token, i) => ({ token: chat.decode([token]), logprob: likeliest.logprobs[i]! }));
    }
    const reply = { text: chat.responseText(messages, tokens), cutOff: stop === 'length', top };
    return { kind: 'reply', reply, input: prefix.length, output: tokens.length };
  };
}
