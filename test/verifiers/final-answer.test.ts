import { describe, expect, test } from 'vitest';
import { choice } from '../../verifiers/choice.ts';
import { exact } from '../../verifiers/exact.ts';
import { math } from '../../verifiers/math/math.ts';
import { caller, table } from './text-support.ts';

/** In each response, YES is the answer that it ends on and NAY is another. */
const clear = table`
  So the answer is YES. | **Answer:** YES | **Final answer: YES** | The answer is **YES**. | The answer is:⏎⏎YES | {"answer": "YES"}
  The answer is YES, because nothing else fits. | The answer is YES. I hope this answer is helpful. | The answer is YES, not NAY.
  Final Answer: The final answer is YES. I hope it is correct. | The answer is YES.⏎⏎Let me know if you need more.
  The answer is NAY. That skips a step, so the answer is YES. | The answer is NAY. Wait, it's YES. | \boxed{\text{YES}}
  The answer is YES.⏎⏎A common wrong answer is NAY, which skips a step. | The answer is YES. Answer NAY is wrong here.
  The answer is YES. One might think the answer is NAY, but it fails. | The answer is YES. The answer is not NAY.
  The answer is YES. If it were colder, the answer would be NAY. | \boxed{YES}⏎⏎A tempting answer is \boxed{NAY}.
  It is \boxed{YES}, not \boxed{NAY}. | \boxed{NAY}⏎⏎That skips a step. Final answer: YES | \boxed{YES}. The answer is unique.
  The answer is YES. The second best answer is NAY. | The answer is YES. A popular answer is NAY, but it is wrong.
  \boxed{YES}. At first I thought the answer is NAY. | Answer: YES⏎Explanation: nothing else fits | The answer is YES!
  The answer is YES. A common mistake is to answer NAY. | Answer: YES⏎⏎The other answers: NAY is too small.
  The answer is NAY. That skips a step, so the answer would be YES. | The answer is NAY. Correction: YES.
  The answer is YES. The answer NAY would be wrong. | The answer is YES. Answer: NAY is a distractor.
  I do not know a short way, but the answer is YES. | The answer is YES. I do not know why anyone would doubt it.
  Die Antwort lautet YES. | Réponse : YES | Respuesta: YES | Resposta: YES | La risposta è YES. | Jawaban: YES | Jibu ni YES.
  Ìdáhùn: YES | الإجابة: YES | उत्तर: YES | উত্তর: YES | 答案是YES。 | 答え：YES | 정답: YES
`.flat();

const unclear = table`
  The answer is YES or NAY. | \boxed{NAY} or \boxed{YES} | <answer>NAY</answer><answer>YES</answer> | Answer: NAY⏎Answer: YES
  The answer is YES. Or maybe NAY. | The answer is YES. It could also be NAY. | The answer is YES. Another possible answer is NAY.
  The answer is YES. Wait, that is wrong. | \boxed{YES}. No, that's not right. | The answer is not YES. | \boxed{YES} or NAY
  The answer is either YES or NAY. | The answer is YES... or is it NAY? | The answer is YES. Actually no, I think it is NAY.
  The answer is YES (or NAY). | The answer is YES if it is cold, otherwise NAY. | The answer is YES, but NAY is also correct.
  I'm not sure the answer is YES. | The answer could be YES, but it could be NAY. | The answer is YES. For a cube, the answer would be NAY.
  The answer is YES. Sorry, I do not know. | \boxed{YES}. Actually, I am not sure. | The answer is YES. Scratch that.
  The answer is YES. Hmm, that does not seem right. | The answer is YES... no, NAY. | Answer: YES. Just kidding, NAY.
  The answer is YES. If it is cold, the answer is NAY.
  A common wrong answer is YES. | If the answer is YES, we are done. | I don't think the answer is YES. | It is not \boxed{YES}.
`.flat();

describe.each([
  ['math', math, '18', '19'],
  ['choice', choice, 'B', 'C'],
  ['exact', exact, 'Oslo', 'Bergen'],
])('%s', (_, verifier, yes, nay) => {
  const rewards = (pattern) => {
    const response = pattern.replaceAll('YES', yes).replaceAll('NAY', nay);
    return [yes, nay].map((gold) => caller(verifier)(gold, response).reward);
  };

  test('finds the answer that a response ends on', () => {
    expect(clear.filter((pattern) => rewards(pattern).join() !== '1,0')).toEqual([]);
  });

  test('rewards neither answer of an unclear response', () => {
    expect(unclear.filter((pattern) => rewards(pattern).join() !== '0,0')).toEqual([]);
  });

  test("accepts any one of a row's answers", () => {
    expect(caller(verifier)(yes, `The answer is ${nay}.`, { aliases: [nay] }).reward).toBe(1);
  });
});

test.each([
  ['We get \\boxed{11.2}. That is option B.', 1],
  ['\\boxed{318} Earth masses.\n\n**B**', 1],
  ['\\boxed{11.2}, which rules out option B.', 0],
  ['\\boxed{11.2}, so (B) or (C).', 0],
  ['A. small\nB. huge\nC. rocky\n\nFinal: B', 1],
  ['A. small\nB. huge\nC. rocky\n\n=> B', 1],
  ['The answer cannot be B.', 0],
])('choice gives %j the reward %i', (response, reward) => {
  expect(caller(choice)('B', response).reward).toBe(reward);
});
