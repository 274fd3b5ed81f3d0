/** What waits for what while sampling. In place of a model, the test says when each answer is finished. */
import { expect, it, vi } from 'vitest';
import { sampleAnswers } from '../../../sampling/answers.ts';
import { verifyInProcess } from '../../support/shortcuts.ts';
import { PLUGIN, scriptedEpisodes } from './support.ts';

verifyInProcess();

async function twoEpisodes(isContinuous) {
  const { chat, tasks, workspace } = await scriptedEpisodes(
    { env: 'arithmetic', tools: ['calculator'] },
    { plugins: [PLUGIN] },
  );
  const [asked, finished] = [[], []];
  const decode = (requests) => requests.map(() => new Promise((resolve) => asked.push(resolve)));
  const say = (index, text) => {
    const tokens = [...chat.encode(text), chat.stopTokens[0]];
    asked[index]([{ tokens, logprobs: tokens.map(() => -1), entropies: tokens.map(() => 1), stop: 'stop' }]);
  };
  const questions = tasks.slice(0, 2).map((task, seed) => {
    const request = { prefix: chat.promptTokens(task.prompt), count: 1, maxTokens: 999, temperature: 1, seed };
    return { task, chat, request: { ...request, stopTokens: chat.stopTokens } };
  });
  const finish = ([{ episode }], index) => finished.push(index) && episode.text;
  const texts = sampleAnswers(workspace, { isContinuous, decode }, questions, { finish });
  await vi.waitUntil(() => asked.length === 2);
  return { asked, finished, say, texts };
}

const CALL = '<calculator>6*7</calculator>';

it('in slots, an episode takes its next turn and is handed on while another is still in its first', async () => {
  const { asked, finished, say, texts } = await twoEpisodes(true);
  say(1, CALL);
  await vi.waitUntil(() => asked.length === 3);
  say(2, '42');
  await vi.waitUntil(() => finished.length === 1);
  say(0, '7');
  expect(await texts).toEqual(['7', expect.stringMatching(/\[tool\] 42\n\[assistant\] 42$/)]);
  expect(finished).toEqual([1, 0]);
});

it('in fixed batches, the second turns are asked for together', async () => {
  const { asked, say, texts } = await twoEpisodes(false);
  say(1, CALL);
  await new Promise((resolve) => setTimeout(resolve, 50));
  expect(asked).toHaveLength(2);
  say(0, CALL);
  await vi.waitUntil(() => asked.length === 4);
  say(2, '1');
  say(3, '2');
  expect((await texts).map((text) => text.at(-1))).toEqual(['1', '2']);
});
