import { expect, test } from 'vitest';
import { choice } from '../../verifiers/choice.ts';
import { caller, table } from './text-support.ts';

const check = caller(choice);
const prompt = [{ role: 'user', content: 'Which is a metal?\nA. Neon\nB. Iron\nC. A salt\nD. Sulphur' }];

test.each(table`
  B | B | b | (B) | B. | **B** | B) Iron | Iron | iron. | \boxed{B} | $\boxed{\text{(B) Iron}}$ | <answer>B</answer> | #### B
  B | Answer: B | ANSWER:B | **Answer:** (b) | The correct answer is:⏎⏎**B. Iron** | The answer is iron. | {"answer": "B"} | 答案是B
  B | A is a gas, and C is a compound. The answer is B. | The answer is A. No, wait: the answer is B.
  B | B is the correct choice. | I would choose option B. | B. Iron⏎⏎Neon (A) is a gas. | Only iron conducts, so B.
  B | A. Neon is a gas.⏎B. Iron is a metal.⏎C. No.⏎⏎Answer: B | The answer is B, and A is wrong. | The answer is B. A metal conducts.
  B | Answer choice (A) is a gas, so that leaves option B. | The answer to this question is B because it conducts.
  B | A. Neon: a gas.⏎B. Iron: a metal.⏎C. A salt: no.⏎D. Sulphur: no.⏎⏎B. Iron | B⏎⏎A. Neon is a gas.⏎C. A salt is a compound.
  B | - **A)** Neon: incorrect⏎- **B)** Iron: correct⏎- **C)** A salt: incorrect | Option A: a gas.⏎Option B: a metal.⏎⏎So it's B.
  B | Answer:⏎A. Neon is a gas.⏎B. Iron is a metal.⏎⏎Therefore, (B). | The answer is B.⏎⏎A. Neon is a gas.⏎C. A salt is not.
  B | A. Neon: a gas.⏎B. Iron: shiny.⏎⏎Only B fits. | A. Neon: a gas.⏎B. Iron: shiny.⏎⏎Therefore, iron. | 选B
  B | The answer is B. Many students answer A. | The answer is B. It is tempting to answer A.
  B | The answer is, B. | The answer is -> B | Take each answer choice: (A) floats away. Only (B) conducts.
  B | The answer is B.⏎Answer A describes a gas. | Answer: B⏎⏎Option (A) is wrong. Option (C) is wrong. | Answer (B) Iron | Answer B
  B | The answer is A. Actually, B is correct. | The answer is iron. It conducts. | 答案是B，不是A。 | 应选B。 | 答案：Ｂ
  B | الإجابة: ب | الإجابة الصحيحة هي (ب) | উত্তরঃ খ | উত্তর: ব | सही उत्तर B है। | 答えはBです。 | 정답은 B입니다. | 답변: B
  B | La respuesta correcta es la opción B. | A resposta correta é a letra B. | La bonne réponse est la B. | Risposta: B) Iron
  B | La opción correcta es B. | A alternativa correta é a B. | Die richtige Option ist B. | अतः सही विकल्प B है।
  B | A: a gas⏎B: shiny⏎My pick: B | A: a gas⏎B: shiny⏎B it is. | A: a gas⏎B: shiny⏎Since A is not solid, it must be B.
  A | The answer is A because it glows. | A | A. Neon
  C | A salt | The answer is a salt.
`)('reads %s from: %s', (letter, ...responses) => {
  for (const response of responses) {
    expect(check(letter, response, { prompt }), response).toEqual({ verdict: 'correct', reward: 1, extracted: letter });
    expect(check('D', response, { prompt }), response).toEqual({ verdict: 'wrong', reward: 0, extracted: letter });
  }
});

test.each(table`
  A or B | A, B | A B C D | AB | The answer is A or B. | The answer is (A) and (B). | \boxed{A, B} | \boxed{A} or \boxed{B}
  A. Neon⏎B. Iron⏎C. A salt | A⏎B | A or B is correct. | Answer: A) Neon or B) Iron | <answer>A</answer><answer>B</answer>
  Answer: A⏎Answer: B | The answer is (A). The answer is (B).
  A. Neon: a gas.⏎B. Iron: a metal.⏎⏎The trap is A. | A. Neon: correct⏎B. Iron: correct | Answer: B. Neon | The answer is A/B.
  Antwort: A oder B | Respuesta: A o B | 答案是A或B | 答案：A、B | 정답: A 또는 B | 答えはAではありません。 | उत्तर A नहीं है। | 不选A。
  Answer A: a gas.⏎Answer B: a metal. | Answer:⏎A. Neon⏎B. Iron | Is the answer B? | The answer is A. Hmm, the answer is none of these.
  A. Neon: a gas.⏎B. Iron: shiny.⏎⏎So A or B. | A. Neon: a gas.⏎B. Iron: shiny.⏎⏎So A fails. | 不应该选B | Respuesta incorrecta: B
  Let us look at option B | Consider option (B). | It might be B.
  A metal conducts heat. | The answer is a matter of taste. | It is not B. | The answer is not B. | Boron | E | I cannot tell.
`)('gives nothing for several options, or none (%#)', (...responses) => {
  for (const response of responses) {
    for (const gold of 'AB') expect(check(gold, response, { prompt }), response).toMatchObject({ verdict: 'wrong' });
  }
});

test('works without the prompt, and wants a letter as the gold answer', () => {
  expect(check('(j)', 'The answer is (J).').verdict).toBe('correct');
  expect(check('Iron', 'B').verdict).toBe('error');
});
