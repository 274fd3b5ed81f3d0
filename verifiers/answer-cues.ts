/**
 * Cues are the phrases with which a response states its answer, such as "the answer is". This file has them for
 * English, the other languages of multilingual MMLU, and Russian. It also has the phrases that name an answer only to
 * reject it.
 */

/** The start and the end of a word in any script, since `\b` knows only ASCII letters. */
const START = String.raw`(?<![\p{L}\p{M}])`;
const END = String.raw`(?![\p{L}\p{M}])`;
/** Bold type, or the quote that closes a JSON key. */
const MARKUP = '[*_" ]{0,8}';
const COLON = '[:：]';

/**
 * "The answer is", "Ans:", "The answer to part 2 must be", "The final result is therefore". It does not match "check
 * the answer", "the other answers" or "this answer is", which only talk about an answer.
 */
const ENGLISH =
  String.raw`\b(?<!(?:find|get|check|verify|hope) the |\b(?:other|remaining) )(?!(?<=th(?:is|at) )answer is)(?:answers?|ans|final result)\b${MARKUP}` +
  String.raw`(?:(?:to|for|of) [^\n.:=]{1,60}? |here |then )?(?:(?:is|are|(?:would|will|should|must|has to) be)\b(?:,(?= (?!therefore|thus)))?|[:：=])` +
  String.raw`(?:,? (?:therefore|thus|clearly|indeed|actually|simply|definitely)\b,?)?`;

/**
 * For languages with spaces between words: the noun for "answer", the adjectives that may follow it, and the verb that
 * may stand in place of a colon. So Spanish matches "Respuesta:" and "respuesta correcta es".
 */
const SPACED_LANGUAGES: Record<string, [noun: string, adjectives: string, verb: string]> = {
  Arabic: ['ف?(?:ال)?(?:[إا]جابة|جواب)', 'الصحيحة?|النهائية?', 'هي|هو'],
  French: ['r[ée]ponse', 'correcte|finale|exacte', 'est(?: donc)?'],
  German: ['antwort', '', '(?:ist|lautet)(?: also| daher)?'],
  Indonesian: ['jawaban(?:nya)?', 'yang (?:benar|tepat)|akhir(?:nya)?', 'adalah'],
  Italian: ['risposta', 'corretta|esatta|giusta|finale', 'è'],
  Portuguese: ['resposta', 'correta|certa|final', 'é'],
  Russian: ['ответ', '', '[—–]'],
  Spanish: ['respuesta', 'correcta|final', 'es'],
  Swahili: ['jibu', 'sahihi|la mwisho', 'ni'],
  // Tone marks are often left out, and may be combining characters.
  Yoruba: [String.raw`[iìaà]\p{M}?d[aá]\p{M}?h[uù]\p{M}?n|àṣàyàn`, '', 'ni'],
};

const spaced = Object.values(SPACED_LANGUAGES).map(
  ([noun, adjectives, verb]) =>
    `${START}(?:${noun})${adjectives && `(?: (?:${adjectives}))?`}${MARKUP}(?:${COLON}|(?<= )(?:${verb})${END})`,
);

/** Hindi and Bengali; Chinese and Japanese ("答案是", "答え："); Korean ("정답은"). */
const OTHER_LANGUAGES = [
  // In Hindi and Bengali the verb comes last or not at all, so a letter or number may follow at once.
  String.raw`(?:उत्तर|जवाब|উত্তর)${MARKUP}(?:${COLON}|ঃ|है|হলো|হল|হচ্ছে|(?=\(?[A-Z\d]))`,
  `(?:答案|答复|正解|答え|[回解]答)${MARKUP}(?:(?:应该|应|就)?[是为為]|は、?|${COLON})|答曰?${MARKUP}${COLON}`,
  `(?:정답|답변|답)${MARKUP}(?:은|${COLON})`,
];

/** A Markdown heading, such as "## Final answer", whose answer is on the next line. */
const HEADING = String.raw`^[#* ]{0,8}(?:final )?answer\**$`;

/**
 * A correction that ends its line with one word, as in "Wait, it's C." A longer sentence is more likely a step of the
 * working.
 */
const SECOND_THOUGHT =
  String.raw`\b(?:(?:wait|actually|sorry|no|on second thoughts?)[,.:!]? (?:it(?:['’]s| is| should be| must be)|I meant?|make that)|correction:)` +
  String.raw`(?: actually)?(?= (?!(?:correct|right|fine|true|okay|not)\b)[^\s,]+?[.!]?$)`;

const CUE = [ENGLISH, ...spaced, ...OTHER_LANGUAGES, HEADING, SECOND_THOUGHT].join('|');

/** Matches up to the place where the answer begins. A verifier may know more cues than the usual ones. */
export const cuePattern = (...more: string[]): RegExp =>
  new RegExp(`(?:${[CUE, ...more].join('|')})(?:[*: ：]|__)*`, 'gimu');

/** Up to the end of the clause. Punctuation inside a box does not end it. */
const CLAUSE = String.raw`(?:\{(?:[^{}\n]|\{[^{}\n]*\})*\}|(?![,;.](?:\s|$)| (?:but|so|and the) )[^\n<{。，]){0,120}`;
/** `\boxed{...}`, perhaps between dollars. */
const BOX = String.raw`\$?\\boxed\{(?:[^{}\n]|\{[^{}\n]*\}){0,120}\}\$?`;
const IS_WRONG = `(?:is|was|would be) (?:wrong|incorrect|not (?:correct|right)|a (?:trap|distractor))`;

/** Clauses that name an answer without giving it as the response's own. */
const REJECTIONS = [
  // "A tempting answer is 5". Not "her wrong answer", since a problem may ask what that was.
  String.raw`(?<!(?:his|her|their|['’]s) )\b(?:an? (?:\w+ )?)?(?:wrong|incorrect|mistaken|tempting|naive|trap) answers?\b${CLAUSE}`,
  // "Wrong answer" in German, French, Chinese, Hindi, Bengali, Russian and Korean.
  `(?:falsche antwort|mauvaise réponse|错误的?答案|गलत उत्तर|ভুল উত্তর|неправильный ответ|틀린 답)${CLAUSE}`,
  // "If the answer is 5", "Some think the answer is 5".
  String.raw`\b(?:if|whether|unless|suppose|assume|assuming|doubt|unsure|not (?:sure|certain)|(?:might|may|could|some|many|people|students|\w+n['’]t|not) ` +
    String.raw`(?:think|say|believe|guess|mean|conclude))(?: that)? the (?:correct |final )?answer (?:is|were|was)\b${CLAUSE}`,
  // "Answer (A) is wrong".
  String.raw`\b(?:the )?answer:? (?:choice |option )?\S{1,40} ${IS_WRONG}${CLAUSE}`,
  // "\boxed{5} is incorrect", "not \boxed{5}".
  String.raw`${BOX} ${IS_WRONG}|\bnot ${BOX}`,
  // The end of "It is 4, not 5." or of "4 rather than 5."
  String.raw`(?<=\S)(?:,(?: and)? not| and not| rather than| \(not) (?:option )?[^\s,<]{1,20}?(?=[.!]?(?:$|\n)|\. )`,
];

const REJECTED = new RegExp(REJECTIONS.join('|'), 'giu');
/** Every rejection holds one of these. Most responses hold none, and are spared the slow pattern. */
const MAY_REJECT = /answer|antwort|réponse|答案|उत्तर|উত্তর|ответ|답|not |rather|wrong|incorrect|trap/i;

/** The text without the answers that it names only to turn them down, as in "A common wrong answer is 5". */
export const withoutRejected = (text: string): string => (MAY_REJECT.test(text) ? text.replace(REJECTED, '') : text);
