import { once } from 'node:events';
import { createServer } from 'node:http';
import { loadEndpoints } from '../../infra/endpoints/config.ts';

/** What a question quotes under a label, as in `quotedIn(body, 'response')`. */
export const quotedIn = ({ messages }, label) =>
  new RegExp(`<(${label}-\\w+)>\\n(.*)\\n</\\1>`, 's').exec(messages.map(({ content }) => content).join('\n'))?.[2];

export const completion = (content, choice = {}) => ({
  model: 'stand-in',
  choices: [{ message: { role: 'assistant', content }, finish_reason: 'stop', ...choice }],
  usage: { prompt_tokens: 10, completion_tokens: 5 },
});

/**
 * An OpenAI-compatible server on loopback, which keeps no process alive. `answer(body, { request, response })` gives a
 * reply's text or a whole completion, or gives nothing and deals with the response itself.
 */
export async function chatServer(answer) {
  const stats = { questions: [], open: 0, mostOpen: 0 };
  const server = createServer(async (request, response) => {
    stats.mostOpen = Math.max(stats.mostOpen, ++stats.open);
    response.on('close', () => stats.open--);
    const body = JSON.parse(Buffer.concat(await request.toArray().catch(() => [])).toString() || 'null');
    if (!body) return;
    stats.questions.push(body);
    const reply = await answer(body, { request, response });
    if (reply !== undefined) response.end(JSON.stringify(typeof reply === 'string' ? completion(reply) : reply));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const url = `http://127.0.0.1:${server.address().port}/v1`;
  const settings = (overrides = {}) => ({ url, model: 'stand-in', backoffSeconds: 0, ...overrides });
  return Object.assign(stats, {
    settings,
    config: (overrides) => loadEndpoints({ served: settings(overrides) }).served,
  });
}
