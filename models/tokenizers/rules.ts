/**
 * Edits tokenizer.json so that the JavaScript library gives the same ids as transformers. Many of transformers'
 * tokenizer classes ignore parts of that file and build their own, so those parts are rebuilt here in the same way.
 */
import { isObject, type JsonObject } from '../json-file.ts';

const gpt2Words = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const qwenWords = (letter: string): string =>
  String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[${letter}]+|\p{N}| ?[^\s${letter}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

const split = (Regex: string): JsonObject => ({
  type: 'Split',
  pattern: { Regex },
  behavior: 'Isolated',
  invert: false,
});
const sequence = (...pretokenizers: unknown[]): JsonObject => ({ type: 'Sequence', pretokenizers });
const replace = (from: string, content: string): JsonObject => ({
  type: 'Replace',
  pattern: { String: from },
  content,
});
const nfc = { type: 'NFC' };

/**
 * The parts of tokenizer.json that a class builds itself. `model` holds settings to add to the file's vocabulary and
 * merges.
 */
interface Pipeline {
  normalizer: JsonObject | null;
  pre_tokenizer: JsonObject | null;
  decoder: JsonObject;
  model?: JsonObject;
  post_processor?: null;
}

/** BPE over bytes. With `words`, that pattern splits the text in place of GPT-2's. */
function byteLevelBpe(settings: JsonObject, normalizer: JsonObject | null, words?: string): Pipeline {
  const bytes = { type: 'ByteLevel', add_prefix_space: settings.add_prefix_space === true };
  const pre_tokenizer = words ? sequence(split(words), { ...bytes, use_regex: false }) : bytes;
  return { normalizer, pre_tokenizer, decoder: { type: 'ByteLevel' } };
}

/** SentencePiece's BPE, which writes a space as ▁ and may put one before the text. */
function sentencePieceBpe(prepend_scheme: 'always' | 'first' | 'never'): Pipeline {
  const strip = prepend_scheme === 'never' ? [] : [{ type: 'Strip', content: ' ', start: 1, stop: 0 }];
  return {
    normalizer: null,
    pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme, split: false },
    decoder: { type: 'Sequence', decoders: [replace('▁', ' '), { type: 'ByteFallback' }, { type: 'Fuse' }, ...strip] },
    model: { byte_fallback: true, fuse_unk: true },
  };
}

interface ClassRules {
  pipeline(settings: JsonObject): Pipeline;
  /** Its default special tokens. tokenizer_config.json may override them. */
  tokens: Record<string, string>;
}

const endOfText = '<|endoftext|>';
const gpt2Tokens = { bos_token: endOfText, eos_token: endOfText, unk_token: endOfText };
const qwenTokens = { eos_token: endOfText, unk_token: endOfText, pad_token: endOfText };
const llamaTokens = { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' };
const gemmaTokens = { bos_token: '<bos>', eos_token: '<eos>', unk_token: '<unk>', pad_token: '<pad>' };
const gemmaPipeline = (): Pipeline => ({
  ...sentencePieceBpe('never'),
  normalizer: replace(' ', '▁'),
  pre_tokenizer: null,
});

/**
 * These classes take only the vocabulary and the merges from tokenizer.json. For any other class, the file is used as
 * it is: those belong to encoders and translation models, whose files agree with their classes.
 */
const classRules: Record<string, ClassRules | undefined> = {
  GPT2Tokenizer: { pipeline: (settings) => byteLevelBpe(settings, null), tokens: gpt2Tokens },
  GPTNeoXTokenizer: {
    pipeline: (settings) => ({ ...byteLevelBpe(settings, nfc), post_processor: null }),
    tokens: { ...gpt2Tokens, pad_token: '<|padding|>' },
  },
  RobertaTokenizer: {
    pipeline: (settings) => byteLevelBpe(settings, null),
    tokens: { ...llamaTokens, sep_token: '</s>', pad_token: '<pad>', cls_token: '<s>', mask_token: '<mask>' },
  },
  Qwen2Tokenizer: { pipeline: (settings) => byteLevelBpe(settings, nfc, qwenWords('\\p{L}')), tokens: qwenTokens },
  Qwen3_5Tokenizer: {
    pipeline: (settings) => byteLevelBpe(settings, nfc, qwenWords('\\p{L}\\p{M}')),
    tokens: qwenTokens,
  },
  CohereTokenizer: {
    pipeline(settings) {
      const pipeline = byteLevelBpe(settings, nfc);
      return { ...pipeline, pre_tokenizer: sequence(split('\\p{N}'), pipeline.pre_tokenizer) };
    },
    tokens: {
      bos_token: '<BOS_TOKEN>',
      eos_token: '<|END_OF_TURN_TOKEN|>',
      unk_token: '<UNK>',
      sep_token: '<SEP>',
      pad_token: '<PAD>',
      cls_token: '<CLS>',
      mask_token: '<MASK_TOKEN>',
    },
  },
  LlamaTokenizer: {
    pipeline: ({ add_prefix_space, legacy }) =>
      sentencePieceBpe(add_prefix_space === false ? 'never' : legacy ? 'always' : 'first'),
    tokens: llamaTokens,
  },
  CodeLlamaTokenizer: {
    pipeline: ({ add_prefix_space }) => sentencePieceBpe(add_prefix_space === false ? 'never' : 'first'),
    tokens: {
      ...llamaTokens,
      prefix_token: '▁<PRE>',
      middle_token: '▁<MID>',
      suffix_token: '▁<SUF>',
      eot_token: '▁<EOT>',
      fill_token: '<FILL_ME>',
    },
  },
  GemmaTokenizer: { pipeline: gemmaPipeline, tokens: { ...gemmaTokens, mask_token: '<mask>' } },
  ErgoTokenizer: {
    pipeline: () => ({ ...gemmaPipeline(), post_processor: null }),
    tokens: { ...gemmaTokens, eos_token: '<ctrl100>' },
  },
};

/** The order in which transformers assigns ids to special tokens that are not in the vocabulary. */
const standardTokens = ['bos', 'eos', 'unk', 'sep', 'pad', 'cls', 'mask'].map((name) => `${name}_token`);

interface AddedToken extends JsonObject {
  id: number;
  content: string;
}

/** A token is given as its text, or as an object with its text and its flags. */
function tokenOf(given: unknown): (JsonObject & { content: string })[] {
  const token = isObject(given) ? given : { content: given };
  return typeof token.content === 'string' && token.content
    ? [{ normalized: false, ...token, content: token.content, special: true }]
    : [];
}

/** `bos_token`, `eos_token` and the like, as they are given. */
function namedTokens(name: string, settings: JsonObject): [string, unknown][] {
  const extra = isObject(settings.extra_special_tokens) ? settings.extra_special_tokens : {};
  const order = Object.fromEntries(standardTokens.map((key) => [key, undefined]));
  const given = Object.entries({ ...order, ...classRules[name]?.tokens, ...settings });
  return [...given.filter(([key]) => key.endsWith('_token')), ...Object.entries(extra)];
}

/** The texts of the named tokens, which a chat template can use. */
export function namedTokenTexts(name: string, settings: JsonObject): Record<string, string> {
  return Object.fromEntries(
    namedTokens(name, settings).flatMap(([key, given]) => tokenOf(given).map(({ content }) => [key, content])),
  );
}

/**
 * The added tokens, which are matched before the text is split. transformers also adds those listed only in
 * tokenizer_config.json, and gives each the next free id, ignoring the id in that list.
 */
function addedTokensOf(file: JsonObject, name: string, settings: JsonObject): AddedToken[] {
  const inFile = (file.added_tokens ?? []) as AddedToken[];
  const { vocab = {} } = file.model as { vocab?: Record<string, number> | [string, number][] };
  const ids = new Map(Array.isArray(vocab) ? vocab.map(([piece], id) => [piece, id]) : Object.entries(vocab));
  const added = new Map<string, AddedToken>();
  let nextId = ids.size;
  function add(token: JsonObject): void {
    const content = token.content as string;
    const id = added.get(content)?.id ?? ids.get(content) ?? nextId;
    nextId = Math.max(nextId, id + 1);
    added.set(content, { ...token, content, id });
  }

  const listed = settings.added_tokens_decoder;
  if (!classRules[name] || !isObject(listed)) inFile.forEach(add);
  // The keys are token ids, and JavaScript iterates over integer keys in ascending order.
  if (isObject(listed)) Object.values(listed).filter(isObject).forEach(add);
  const extra = [settings.extra_special_tokens, settings.additional_special_tokens].find(
    (list) => Array.isArray(list) && list.length > 0,
  );
  const special = [...namedTokens(name, settings).map(([, given]) => given), ...((extra ?? []) as unknown[])];
  for (const token of special.flatMap(tokenOf)) if (!added.has(token.content)) add(token);
  return [...added.values()];
}

/** For a Split step that merges delimiters into pieces: a pattern that matches the resulting pieces directly. */
function piecePattern(step: JsonObject): string | undefined {
  const { Regex, String: text } = step.pattern as { Regex?: string; String?: string };
  const match = `(?:${Regex ?? text?.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`;
  const other = String.raw`(?:(?!${match})(?:\s|\S))`;
  if (step.behavior === 'MergedWithPrevious') return `${other}*${match}|${other}+`;
  if (step.behavior === 'MergedWithNext') return `${match}${other}*`;
  return step.behavior === 'Contiguous' ? `${match}+` : undefined;
}

/**
 * Replaces the pre-tokenizer steps that the library implements differently from transformers with explicit Split steps.
 * The library's built-in patterns use JavaScript's definitions of digit and space, its Metaspace never splits, and its
 * Split never merges a delimiter into a piece.
 */
function withPlainSplits(step: unknown): unknown {
  if (!isObject(step)) return step;
  if (Array.isArray(step.pretokenizers)) return sequence(...step.pretokenizers.map(withPlainSplits));
  if (step.type === 'Digits') return split(step.individual_digits ? String.raw`\p{N}` : String.raw`\p{N}+`);
  const pieces = step.type === 'Split' && !step.invert && piecePattern(step);
  if (pieces) return split(pieces);
  if (step.type === 'WhitespaceSplit') return { ...split(String.raw`\s+`), behavior: 'Removed' };
  if (step.type === 'Metaspace' && step.split !== false) return sequence(step, split('▁[^▁]*'));
  if (step.type === 'ByteLevel' && step.use_regex !== false && !step.add_prefix_space) {
    return sequence(split(gpt2Words), { ...step, use_regex: false });
  }
  return step;
}

/** tokenizer.json as the class `name` would build it, with the settings of tokenizer_config.json. */
export function asInTransformers(file: JsonObject, name: string, settings: JsonObject): JsonObject {
  const pipeline = classRules[name]?.pipeline(settings);
  const { vocab, merges } = file.model as JsonObject;
  const built = pipeline && { ...pipeline, model: { type: 'BPE', vocab, merges, unk_token: null, ...pipeline.model } };
  const ruled = { normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null, ...file, ...built };
  return {
    ...ruled,
    pre_tokenizer: withPlainSplits(ruled.pre_tokenizer),
    added_tokens: addedTokensOf(file, name, settings),
  };
}
