import fc from 'fast-check';
import { expect, test } from 'vitest';
import { instructions } from '../../verifiers/instructions/instructions.ts';
import { KINDS } from '../../verifiers/instructions/kinds.ts';
import { countSentences, countWords } from '../../verifiers/instructions/text.ts';
import { caller } from './text-support.ts';

const check = (response, ids, kwargs, options = {}) =>
  caller(instructions)('', response, { row: { instruction_id_list: ids, kwargs }, ...options });
const english = 'the weather was fine this morning and we walked to the river with our friends';
const german = 'das wetter war heute morgen schön und wir sind mit unseren freunden zum fluss gegangen';

/** Each kind's arguments, a response that follows it, and some that do not. */
const EXAMPLES = {
  'keywords:existence': [{ keywords: ['c++', 'tea'] }, 'Tea and C++', 'Tea and C'],
  'keywords:frequency': [{ keyword: 'tea', frequency: 2, relation: 'at least' }, 'Tea, more tea', 'Tea'],
  'keywords:forbidden_words': [{ forbidden_words: ['tea'] }, 'A team', 'Some Tea.'],
  'keywords:letter_frequency': [{ letter: 'e', let_frequency: 2, let_relation: 'less than' }, 'tea', 'Eve'],
  'language:response_language': [{ language: 'de' }, german, english],
  'length_constraints:number_sentences': [
    { num_sentences: 3, relation: 'less than' },
    'Dr. Li paid 3.5 euros. Why?',
    'Go. Now! Why',
  ],
  'length_constraints:number_paragraphs': [{ num_paragraphs: 2 }, 'a\n***\nb', 'a\n\nb', 'a\n***\n***\nb'],
  'length_constraints:number_words': [{ num_words: 3, relation: 'at least' }, 'one two three', 'één twee !'],
  'length_constraints:nth_paragraph_first_word': [
    { num_paragraphs: 2, nth_paragraph: 2, first_word: 'then' },
    'a\n\n"Then, b',
    'Then\n\nb',
    'a\n\nThen\n\nc',
  ],
  'detectable_content:number_placeholders': [{ num_placeholders: 2 }, '[name] at [place]', '[name] at [place'],
  'detectable_content:postscript': [{ postscript_marker: 'P.S.' }, 'Bye\np. s. Write', 'Bye, pass it on'],
  'detectable_format:number_bullet_lists': [{ num_bullets: 2 }, '**List**\n* a\n  - b', '* a', '* a\n* b\n* c'],
  'detectable_format:constrained_response': [{}, 'My answer is maybe.', 'Maybe.'],
  'detectable_format:number_highlighted_sections': [{ num_highlights: 2 }, '*a* and **b**', '**a** and * *'],
  'detectable_format:multiple_sections': [
    { section_spliter: 'Day', num_sections: 2 },
    'Day 1\na\nDay 2\nb',
    'Day 1\nDay two',
  ],
  'detectable_format:json_format': [{}, '```json\n{"a": 1}\n```', 'Here: {"a": 1}'],
  'detectable_format:title': [{}, '<<Rain>>\nIt fell.', '<< >>', '<<Rain\n>>'],
  'combination:two_responses': [{}, 'a\n******\nb', 'a\n******\na', 'a'],
  'combination:repeat_prompt': [{ prompt_to_repeat: 'Name a bird.' }, 'name a bird. Wren', 'Sure. Name a bird.'],
  'startend:end_checker': [{ end_phrase: 'Any questions?' }, '"Done. Any questions?"\n', 'Any questions? Bye'],
  'startend:quotation': [{}, ' "a\nb" ', '"a" b', '"'],
  'change_case:capital_word_frequency': [
    { capital_frequency: 2, capital_relation: 'at least' },
    'GO there NOW',
    'WELL-KNOWN Fact 42',
  ],
  'change_case:english_capital': [{}, english.toUpperCase(), english, german.toUpperCase()],
  'change_case:english_lowercase': [{}, english, `So ${english}`, german],
  'punctuation:no_comma': [{}, 'a; b', 'a, b'],
};

test.each([...KINDS.keys()])('%s', (id) => {
  const [kwargs, follows, ...breaks] = EXAMPLES[id];
  expect(check(follows, [id], [kwargs])).toEqual({ verdict: 'correct', reward: 1, parts: { [id]: 1 } });
  for (const response of [...breaks, ' ']) {
    expect(check(response, [id], [kwargs]), response).toMatchObject({
      verdict: 'wrong',
      reward: 0,
      parts: { [id]: 0 },
    });
  }
});

test('the loose mode forgives an opening line, a closing line and emphasis', () => {
  const response = 'Sure, here it is:\n**"Rain"**\nEnjoy!';
  expect(check(response, ['startend:quotation'], [{}]).verdict).toBe('wrong');
  expect(check(response, ['startend:quotation'], [{}], { mode: 'loose' }).verdict).toBe('correct');
  expect(check('a, b', ['punctuation:no_comma'], [{}], { mode: 'loose' }).verdict).toBe('wrong');
});

test('reads prefixed ids, null-filled kwargs and JSON text, and keeps repeated kinds apart', () => {
  const ids = ['en:length_constraints:number_words', 'length_constraints:number_words'];
  const kwargs = [
    { relation: 'at least', num_words: 2, keyword: null },
    { relation: 'less than', num_words: 3, keyword: null },
  ];
  const parts = { 'length_constraints:number_words': 1, 'length_constraints:number_words#2': 0 };
  expect(check('a b c', ids, kwargs, { partial: true })).toMatchObject({ verdict: 'wrong', reward: 0.5, parts });
  expect(check('a b c', JSON.stringify(ids), JSON.stringify(kwargs))).toMatchObject({ reward: 0, parts });
});

test.each([
  [undefined, undefined, /instruction_id_list/],
  [['keywords:rhyme'], [{}], /no instruction keywords:rhyme/],
  [['keywords:existence'], [{ keywords: null }], /keywords:existence need keywords/],
  [['punctuation:no_comma'], [], /1 instructions but 0 kwargs/],
])('a bad row is an error that names the cause (%#)', (ids, kwargs, reason) => {
  expect(check('a', ids, kwargs)).toMatchObject({ verdict: 'error', reason: expect.stringMatching(reason) });
});

test('counts the words and sentences that a text was made of', () => {
  const sentence = fc.tuple(
    fc.array(fc.stringMatching(/^[a-zé]{3,8}s$/), { minLength: 1 }),
    fc.constantFrom('.', '?', '!"'),
  );
  const property = fc.property(fc.array(sentence), fc.constantFrom(' ', '\n\n'), (sentences, gap) => {
    const text = sentences.map(([words, stop]) => `The ${words.join(' ')}${stop}`).join(gap);
    expect(countSentences(text)).toBe(sentences.length);
    expect(countWords(text)).toBe(sentences.flatMap(([words]) => ['The', ...words]).length);
  });
  fc.assert(property, { seed: 4 });
});

test('on any text, what passes strictly passes loosely', () => {
  const [ids, kwargs] = [Object.keys(EXAMPLES), Object.values(EXAMPLES).map(([given]) => given)];
  const pieces = fc.oneof(
    fc.constantFrom('\n', '***', ...Object.values(EXAMPLES).map(([, text]) => text)),
    fc.string({ unit: 'binary' }),
  );
  const property = fc.property(fc.array(pieces, { maxLength: 4 }), (parts) => {
    const [strict, loose] = ['strict', 'loose'].map((mode) => check(parts.join(''), ids, kwargs, { mode }).parts);
    for (const id of ids) expect(loose[id]).toBeGreaterThanOrEqual(strict[id]);
  });
  fc.assert(property, { seed: 4 });
});
