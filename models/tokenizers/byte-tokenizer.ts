/** The tokenizer and chat template of models created by `model.init`: one token per byte, and four special tokens. */
import type { JsonObject } from '../json-file.ts';

const specialTokens = ['<|end|>', '<|system|>', '<|user|>', '<|assistant|>'];

/** The id of a byte is its value, and the special tokens follow. */
export const byteVocabulary: number = 256 + specialTokens.length;
export const endToken = 256;

/** One token opens a turn, and one more closes the assistant's. */
export const byteChatTemplate: string = [
  '{% for message in messages %}',
  "{{ '<|' + message.role + '|>' + message.content }}",
  "{% if message.role == 'assistant' %}<|end|>{% endif %}",
  '{% endfor %}',
  '{% if add_generation_prompt %}<|assistant|>{% endif %}',
].join('');

/** GPT-2's byte-level alphabet: a printable byte stands for itself, and the others get characters from U+0100 on. */
function byteSpellings(): string[] {
  let next = 0x100;
  return Array.from({ length: 256 }, (_, byte) => {
    const visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCodePoint(visible ? byte : next++);
  });
}

/** The content of tokenizer.json. */
export function byteTokenizer(): JsonObject {
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false };
  const exact = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const vocab = Object.fromEntries([...byteSpellings(), ...specialTokens].map((token, id) => [token, id]));
  return {
    version: '1.0',
    truncation: null,
    padding: null,
    added_tokens: specialTokens.map((content) => ({ id: vocab[content], content, ...exact })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: 'BPE', vocab, merges: [] },
  };
}

/** The content of tokenizer_config.json. */
export function byteTokenizerConfig(context: number): JsonObject {
  return {
    tokenizer_class: 'PreTrainedTokenizerFast',
    bos_token: null,
    unk_token: null,
    eos_token: '<|end|>',
    pad_token: '<|end|>',
    model_max_length: context,
    model_input_names: ['input_ids', 'attention_mask'],
    clean_up_tokenization_spaces: false,
  };
}
