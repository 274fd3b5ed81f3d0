import { endWith, judgeMessages, readChoice, replyText } from '../../core/interfaces/judging.ts';

/** Asks twice in turn, and gives the judge's own words as its reason. */
export default {
  verifiers: [
    {
      name: 'second-opinion',
      summary: 'A judge thinks aloud, and then decides',
      judged: true,
      async verify({ response, judge }) {
        const text = replyText(await judge({ messages: judgeMessages({ response }, 'Comment on it.'), maxTokens: 9 }));
        const reply = await judge({ messages: judgeMessages({ comment: text }, endWith(['yes', 'no'])), maxTokens: 9 });
        const reward = Number(readChoice(reply, ['yes', 'no']) === 'yes');
        return { verdict: reward ? 'correct' : 'wrong', reward, reason: text };
      },
    },
  ],
};
