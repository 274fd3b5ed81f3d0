import { chatServer, quotedIn } from '../../support/chat-server.ts';

const alphabetical = await chatServer((body) =>
  quotedIn(body, 'response-A') < quotedIn(body, 'response-B') ? 'Verdict: A' : 'Verdict: B',
);

export default {
  'reasoning-arena': { endpoints: { judge: alphabetical.config() } },
};
