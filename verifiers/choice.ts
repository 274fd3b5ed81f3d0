/**
 * The `choice` verifier. It reads which option a response picks, from a stated answer, a box, or a walk through the
 * options (a line on each) that ends in a conclusion. A response that picks several options is wrong.
 */
import { z } from 'zod';
import type { Verifier } from '../core/interfaces/verifier.ts';
import { cuePattern } from './answer-cues.ts';
import { type AnswerReader, ending, finalAnswers } from './final-answer.ts';
import { type ListedOptions, listedOptions } from './listed-options.ts';

const options = z.strictObject({});

/** MMLU-Pro has ten options. More letters count only if the prompt lists them. */
const USUAL_LETTERS = 'ABCDEFGHIJ';
/** What Arabic and Bengali papers call the options A to D. Bengali has two conventions. */
const OTHER_ALPHABETS = ['أبجد', 'অবডঢ', 'কখগঘ'];
const OTHER_LETTER = new RegExp(`(?<![\\p{L}\\p{M}])[${OTHER_ALPHABETS.join('')}](?![\\p{L}\\p{M}])`, 'gu');

/** What may stand between a cue and the letter: " is", " would be therefore", ": ", " -> ". */
const LINK = String.raw`(?:\s*(?:is|are|(?:would|should|must|will) be|therefore|thus|clearly|[-:=.,>]))*\s*`;
/** "Answer B" with no verb may as well open a discussion of B, unless the sentence ends there. */
const LOOSE_CUE = String.raw`\b(?:answer|ans)(?![a-z])${LINK}`;
/** Cues that only multiple choice has, beside the usual ones. */
const CUE = cuePattern(
  // "The correct option is", "I would pick", "That leaves".
  String.raw`\b(?:(?:correct|best|right|final) (?:option|choice|fit|match)|I(?: would| will|'d|'ll)? (?:choose|pick|select|go with)|(?:that|this|which) leaves|my (?:pick|choice))\b${LINK}`,
  // "The correct option is", in other languages.
  '(?:opci[oó]n|opção|opzione|option|alternativa) (?:correct[ae]|correta|corretta|giusta) (?:es|est|é|è)(?= )',
  '(?:richtige (?:option|wahl) (?:ist|lautet)|bonne option est|pilihan yang (?:benar|tepat) adalah|chaguo sahihi ni)(?= )',
  '(?:सही विकल्प|সঠিক বিকল্প|الخيار الصحيح)(?: (?:है|হলো|হল|هو))?',
  // "Answer (B)" at the very end of the response, or before "because".
  String.raw`${LOOSE_CUE}(?=(?:option |choice )?[([]? ?[A-Z] ?[)\]]?(?:\.?\s*$(?![^])| because\b))`,
  // "Wait, B is correct".
  String.raw`\b(?:wait|actually|on reflection|on second thoughts?)[,.:!]? (?=(?:option )?\(?[A-Z]\)? is (?:the )?(?:correct|right|best|answer))`,
  // Chinese for "so choose" and "the correct option is".
  '(?:^|[，。,]|故|所以|因此|答案|本题|我)应?该?选择?|(?<!不)应该?选择?|正确的?选项[是为]',
);

/** A word before the letter, as in "option B", "la opción B" or "选项B". */
const OPTION_WORD =
  "(?:(?:the|la|el|le|die|[ao]) |l')?(?:option|choice|letter|opci[oó]n|opção|opzione|alternativa|letra|lettre|pilihan|chaguo|вариант|选项|選択肢|विकल्प|الخيار)\\s?:? ?|la |a (?=[A-Z][.)]?$)";
/**
 * An option's letter at the start of a phrase: "B", "(B)" or "option B". Group 2 is the letter. It must not start a
 * word ("Both"), a formula ("B+1") or an abbreviation ("B.C."). Chinese, Japanese and Korean put no space after a
 * letter, so their characters may follow it.
 */
const LETTER = new RegExp(
  String.raw`^(?:${OPTION_WORD})?([([【「]? ?)([A-Z])(?![\p{Lu}\p{Ll}\d']|[-+^=] ?\w|\/ ?(?![A-J]\b)\w|\.\w\.)( ?[)\]】」])?`,
  'iu',
);
/** "Or" and "and", in the languages that are read. */
const OR = 'or|and|maybe|perhaps|possibly|oder|und|ou|et|oppure|atau|dan|au|na|tàbí|или|и|أو|و|या|और|বা|অথবা|এবং';
/** What joins a letter to a second one: the " or " of "B or C", the slash of "B/C", or the space of "B C". */
const ANOTHER = new RegExp(
  String.raw`^(?:选项|번)?[ ,.]*(?:(?:${OR}|[oye](?= )|或者?是?|和|还是|または|[かと와과]|또는|혹은|이?나|[/&,、])\s*)+|^ (?=\(?[A-Z]\b)`,
);
/**
 * What cancels a letter straight after it: a question mark, or "is not" in Japanese, Korean, Hindi, Bengali or Chinese.
 */
const DENIED =
  /^ ?(?:ではな|ではありま|じゃな|[가이] 아[니닙]|नहीं|ন(?:য\u09BC|\u09DF)|(?:选项)?(?:是错|错误|不对|不正确))|^\?/;
/** A sentence that rejects an option: "is not", "a distractor", "ruled out", "✗". */
const NEGATIVE =
  /\b(?:not|cannot|no|wrong|incorrect|false|trap|distractor|tempting|worst|weakest|unlikely|fails?|is out|exclud\w+|eliminat\w+|rul\w+ out)\b|n't|[✗✘❌]/i;
/** A line of a walk that approves its option: "- correct", "is the right answer", "✓". */
const POSITIVE = /(?:[-–—:.,(] ?|\b(?:is|the) )(?:correct|right answer)\b|[✓✔✅]/i;
/** A sentence that draws a conclusion: "So ...", "Only B fits", "Final: B". */
const CONCLUDING = /\b(?:so|thus|therefore|hence|final(?=:)|only|best|correct|the one|one is|must be|it is(?=\W*$))\b/i;
/** A sentence that only turns to an option ("Now consider B"), or names it as a possibility ("It could be B"). */
const UNDECIDED =
  /^(?!.*\b(?:so|thus|therefore|hence)\b)(?:now|next|first)?,? ?(?:consider|check|examine|try|look at|let(?:'s| us| me) (?!go with|pick|choose))|\b(?:could|might|may) (?:also )?be\b/i;
/** A line that starts with an option's letter: "B. basalt", "- (B) basalt", "Option B: ...", or "B" alone. */
const LABELLED_LINE = /^ ?(?:[-•] )?(?:(?:Option|Choice|Answer) )?\(?([A-Z])(?:[).:]+(?: |$)|$| [-–—] )/;

/** Drops LaTeX and Markdown, and turns full-width, Arabic and Bengali option letters into A to D. */
function withoutMarkup(text: string): string {
  return text
    .normalize('NFKC')
    .replace(/\\(?:text\w*|math\w+|boxed)|\\[()[\] ,]|[*_`{}$"\u200b-\u200f]/g, '')
    .replace(OTHER_LETTER, (letter) => USUAL_LETTERS[OTHER_ALPHABETS.join('').indexOf(letter) % 4]!)
    .replace(/[^\S\n]+/g, ' ')
    .trim();
}

const comparable = (text: string): string =>
  withoutMarkup(text)
    .toLowerCase()
    .replace(/\s|[.。]$/g, '');

/** Reads which of a question's options a response picks. */
class OptionReader implements AnswerReader {
  readonly cue = CUE;
  readonly plain = withoutMarkup;
  readonly #listed: ListedOptions;

  constructor(listed: ListedOptions) {
    this.#listed = new Map([...listed].map(([letter, text]) => [letter, comparable(text)]));
  }

  /** Any option that is stated after a box competes with the boxed one. */
  rivals(): boolean {
    return true;
  }

  marked(content: string): string[] {
    return this.unstated(content);
  }

  /** A phrase names an option by its letter, or by giving its text in full. */
  stated(text: string): string[] {
    const phrase = text.replace(/^(?:\s|[-:=.,>](?![\d.a-z]))+/, '');
    const [line = ''] = phrase.split('\n');
    const byText = this.#withText(line);
    if (byText.length === 1 && comparable(line).length > 1) return byText;
    // "AC" picks two options.
    if (/^[A-Z]{2,5}$/.test(phrase) && [...phrase].every((letter) => this.#isOffered(letter))) return [...phrase];
    // "Answer:" may head a walk through the options.
    if (/^\(?A[).:] .*\n+\(?B[).:] /.test(phrase)) return [];
    const letters = this.#leadingLetters(phrase);
    if (letters.length === 0) return byText.length > 0 ? byText : this.#withText(line.split(/(?<=\.) /)[0]!);
    // "B. granite", where granite is option A, picks two.
    const glossed = /^\(?[A-Z][).:] (.+)/.exec(line)?.[1];
    const meant = glossed && !/^[A-Z]\.?$/.test(glossed) ? this.#withText(glossed) : [];
    return meant.includes(letters[0]!) ? letters : [...letters, ...meant];
  }

  unstated(response: string): string[] {
    const text = withoutMarkup(ending(response.trimEnd()));
    // "B is correct", "A and C are right".
    const claims = [
      ...text.matchAll(/\b((?:[A-Z]\)? (?:or|and) \(?)*[A-Z])\)? (?:is|are) (?:the )?(?:correct|right|best|answer)/g),
    ].flatMap((claim) => claim[1]!.match(/[A-Z]/g)!.filter((letter) => this.#isOffered(letter)));
    if (claims.length > 0) return claims;
    const lines = text.split('\n').filter((line) => line.trim());
    const labelled = lines.filter((line) => LABELLED_LINE.test(line));
    if (labelled.length > 1) return this.#afterWalk(labelled, lines.slice(lines.lastIndexOf(labelled.at(-1)!) + 1));
    const loose = this.#afterLooseCues(text);
    if (loose.length > 0) return loose;
    const opening = this.stated(labelled[0]?.trim() ?? text);
    const isDenied = /\b(?:not|wrong|incorrect)\b/.test((labelled[0] ?? lines[0] ?? '').slice(0, 25));
    const closing = this.#inClosing(lines);
    if (opening.length === 0 || isDenied) return closing;
    // "A. Granite is too coarse. So it is B" opens with one option and ends on another.
    return /\b(?:so|hence|thus|therefore)\b/i.test(lastSentence(lines)) ? [...opening, ...closing] : opening;
  }

  /** In "The density is \boxed{2.8}. That is option D", the box is part of the working. */
  afterEmptyMark(rest: string): string[] {
    const lines = withoutMarkup(rest)
      .split('\n')
      .filter((line) => line.trim());
    const isLoneLetter = lines.length > 0 && rest.includes('\n') && /^ ?\(?[A-Z][).]?$/.test(lines.at(-1)!);
    const isWalk = lines.filter((line) => LABELLED_LINE.test(line)).length > 1;
    if (isWalk) return this.unstated(rest);
    return isLoneLetter ? this.stated(lines.at(-1)!) : this.#inClosing(lines);
  }

  #isOffered(letter: string): boolean {
    return this.#listed.size > 0 ? this.#listed.has(letter) : USUAL_LETTERS.includes(letter);
  }

  #withText(text: string): string[] {
    const wanted = comparable(text);
    return [...this.#listed].filter(([, option]) => option && option === wanted).map(([letter]) => letter);
  }

  /** The letters that a phrase opens with: one, or several if it hedges. */
  #leadingLetters(phrase: string): string[] {
    const letters: string[] = [];
    let rest = phrase;
    for (let match = LETTER.exec(rest); match; match = LETTER.exec(rest)) {
      const letter = match[2]!;
      rest = rest.slice(match[0].length);
      const isBare = match[0].length === 1;
      // "a" and "I" are words too, and a small letter before a word is more likely a variable.
      const startsClause = /^ (?!(?:is|because|since|as|weil|porque|parce|car|perché)\b)[a-z\d]/.test(rest);
      const mayBeWord = /[a-zAI]/.test(letter) && startsClause && !/^ \S+ \(?[A-Z]\b|^ (?:or|and) /.test(rest);
      if ((isBare && mayBeWord) || !this.#isOffered(letter.toUpperCase()) || DENIED.test(rest)) break;
      if (/^ (?:is|are|would|does)(?:n't| not| wrong| incorrect| false)/.test(rest) && letters.length > 0) break;
      letters.push(letter.toUpperCase());
      const joiner = ANOTHER.exec(rest) ?? /^[^\n.]{1,60}? or (?=\([A-Z]\)|[A-Z](?:[).] |\.?$))/.exec(rest);
      if (!joiner) break;
      rest = rest.slice(joiner[0].length);
    }
    return letters;
  }

  /** "Answer (C) 25". Several of these are a discussion, and pick several. */
  #afterLooseCues(text: string): string[] {
    return [...text.matchAll(new RegExp(LOOSE_CUE, 'gi'))].flatMap((cue) => {
      const phrase = text.slice(cue.index + cue[0].length);
      const isDiscussed = /^(?:choice|option).{10}|^\(?[A-Z]\)? (?:is|was|does|fails|would|can)|^a /.test(phrase);
      return isDiscussed ? [] : this.stated(phrase);
    });
  }

  /**
   * `labelled` are the lines that start with a letter, and `after` those that follow them. A walk through the options
   * in order picks none by itself. The pick is a conclusion after it, a line of it that is marked correct, or an extra
   * labelled line before or after it. With none of those, all its letters are returned, which is wrong.
   */
  #afterWalk(labelled: string[], after: string[]): string[] {
    const letters = labelled.map((line) => LABELLED_LINE.exec(line)![1]!);
    const isBare = (line: string): boolean => !/\p{L}.*\p{L}|\d/u.test(line);
    const isWalk = (from: number, to: number): boolean =>
      to - from > 1 &&
      !labelled.slice(from, to).some(isBare) &&
      letters.slice(from + 1, to).every((letter, i) => letter > letters[from + i]!);
    const picked = (i: number): string[] =>
      NEGATIVE.test(labelled[i]!) && !this.#withText(labelled[i]!.replace(LABELLED_LINE, '')).length
        ? []
        : this.#leadingLetters(labelled[i]!.replace(/^[-• ]+/, ''));
    const count = labelled.length;
    const closing = this.#concluded(after);
    if (isWalk(0, count)) {
      const approved = labelled.flatMap((line, i) =>
        POSITIVE.test(line) && !NEGATIVE.test(line) ? [letters[i]!] : [],
      );
      const picks = closing.length > 0 ? closing : approved;
      return picks.length > 0 ? picks : letters;
    }
    if (isWalk(0, count - 1)) return [...picked(count - 1), ...closing];
    return isWalk(1, count) ? [...picked(0), ...closing] : letters;
  }

  /** What the lines after a walk settle on. There a sentence such as "Only B fits" needs no word like "answer". */
  #concluded(lines: string[]): string[] {
    const sentences = lines.flatMap((line) => line.split(/(?<=[.!?]) (?=[A-Z])/));
    for (const whole of sentences.reverse()) {
      // "Since A and C are not acids, it must be B" gives its reason first.
      const sentence = whole.replace(/^(?:since|as|because) .*, (?=(?:it|the \w+) (?:must be|is) )/i, 'So ');
      // Capital letters that stand alone, except for "I" and the article "A".
      const letters = sentence.match(/(?<![\w'])(?:[B-HJ-Z]|A(?! (?!is|or|and|fits|the)[a-z]))(?![\w'])/g) ?? [];
      const byText = this.#withText(/(?:,| is) ([^,]+)$/.exec(sentence)?.[1] ?? sentence);
      const named = [...letters.filter((letter) => this.#isOffered(letter)), ...byText];
      if (named.length === 0) continue;
      const concludes = CONCLUDING.test(sentence) && !NEGATIVE.test(sentence);
      return concludes ? named : this.#inClosing([sentence]);
    }
    return [];
  }

  /** The options that the last sentence names, unless it turns something down. */
  #inClosing(lines: string[]): string[] {
    const closing = lastSentence(lines);
    if (NEGATIVE.test(closing) || UNDECIDED.test(closing)) return [];
    // "option B", "(B)", "B or", or a letter that ends a clause, as in "it is B." and "=> B".
    const mentions = closing.matchAll(
      /(?:[Oo]ption|[Cc]hoice) ?:? ?\(?([A-Z])\b|(?<!\w)\(([A-Z])\)|\b([A-Z])(?= or\b)|(?:\b(?:is|it's|be|[Ss]o|[Hh]ence|[Tt]hus|or|conclude:|[Cc]onclusion:)|[.,→⇒]|[=-]>) ([A-Z])(?:\.?$|[.)] )/g,
    );
    const letters = [...mentions].map((mention) => mention.slice(1).join(''));
    return letters.filter((letter) => this.#isOffered(letter));
  }
}

/** The full stop in "It is B. Basalt" belongs to the option's label, and ends no sentence. */
const lastSentence = (lines: string[]): string =>
  (lines.at(-1) ?? '').split(/(?<=(?<!\b(?:is|be) [A-Z])\.|[!?]) (?=[A-Z][a-z])/).at(-1)!;

/** The letter of a gold answer such as `B` or `(b)`. */
const letterIn = (gold: string): string | undefined => /^\(?([A-Z])[).]?$/.exec(withoutMarkup(gold).toUpperCase())?.[1];

export const choice: Verifier<z.infer<typeof options>> = {
  name: 'choice',
  summary: 'The response picks the gold option of a multiple-choice question, and no other',
  options,
  verify({ response, answer, aliases = [], prompt }) {
    const gold = letterIn(answer);
    if (!gold) return { verdict: 'error', reward: 0, reason: 'the gold answer is not the letter of an option' };
    const listed = listedOptions(prompt);
    const picked = finalAnswers(response, new OptionReader(listed.has(gold) ? listed : new Map()));
    const [extracted] = picked;
    if (picked.length !== 1) {
      return { verdict: 'wrong', reward: 0, reason: extracted ? 'several options are picked' : 'no option is picked' };
    }
    return [gold, ...aliases.map(letterIn)].includes(extracted)
      ? { verdict: 'correct', reward: 1, extracted }
      : { verdict: 'wrong', reward: 0, extracted };
  },
};
