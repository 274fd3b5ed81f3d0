/** Edits to tokenizer.json, so that the JavaScript library gives the ids that transformers gives. */
import { isObject, type JsonObject } from './json-file.ts';

const gpt2Words = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const qwenWords = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

const split = (Regex: string) => ({ type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false });
const sequence = (...pretokenizers: unknown[]) => ({ type: 'Sequence', pretokenizers });

/** The class that transformers picks. It overrules what a Qwen2 model's files say. */
export function tokenizerClass(settings: JsonObject, modelType: unknown): string | undefined {
  if (modelType === 'qwen2') return 'Qwen2Tokenizer';
  if (typeof settings.tokenizer_class === 'string') return settings.tokenizer_class.replace(/Fast$/, '');
  return modelType === 'gpt2' ? 'GPT2Tokenizer' : modelType === 'qwen3' ? 'Qwen2Tokenizer' : undefined;
}

/** transformers 5 takes only the vocabulary from tokenizer.json when the class has rules of its own for splitting. */
function rulesOfClass(name: string | undefined, file: JsonObject, settings: JsonObject): JsonObject {
  const byteLevel = { type: 'ByteLevel', add_prefix_space: settings.add_prefix_space === true };
  if (name === 'GPT2Tokenizer') return { normalizer: null, pre_tokenizer: byteLevel };
  if (name === 'Qwen2Tokenizer') {
    const pre_tokenizer = sequence(split(qwenWords), { ...byteLevel, use_regex: false });
    return { normalizer: { type: 'NFC' }, pre_tokenizer };
  }
  if (name === 'LlamaTokenizer' && !JSON.stringify([file.pre_tokenizer, file.decoder]).includes('"ByteLevel"')) {
    const prepend_scheme = settings.add_prefix_space === false ? 'never' : settings.legacy ? 'always' : 'first';
    return { normalizer: null, pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme } };
  }
  return {};
}

/** The library's built-in patterns have JavaScript's idea of a digit and a space. A Split has Unicode's. */
function withUnicodePatterns(step: unknown): unknown {
  if (!isObject(step)) return step;
  if (Array.isArray(step.pretokenizers)) return sequence(...step.pretokenizers.map(withUnicodePatterns));
  if (step.type === 'Digits') return split(step.individual_digits ? String.raw`\p{N}` : String.raw`\p{N}+`);
  if (step.type === 'ByteLevel' && step.use_regex !== false && !step.add_prefix_space) {
    return sequence(split(gpt2Words), { ...step, use_regex: false });
  }
  return step;
}

export function asInTransformers(file: JsonObject, name: string | undefined, settings: JsonObject): JsonObject {
  const absent = { added_tokens: [], normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };
  const ruled = { ...absent, ...file, ...rulesOfClass(name, file, settings) };
  return { ...ruled, pre_tokenizer: withUnicodePatterns(ruled.pre_tokenizer) };
}
