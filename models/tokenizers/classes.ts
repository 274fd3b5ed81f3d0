/**
 * Which tokenizer class AutoTokenizer picks for a model folder, in the release of transformers that the torch engine
 * pins.
 */
import type { JsonObject } from '../json-file.ts';

/** The class that takes tokenizer.json as it is. */
export const genericClass = 'TokenizersBackend';

const byModelType = (lists: Record<string, string>): Map<unknown, string> =>
  new Map(Object.entries(lists).flatMap(([name, list]) => list.split(/\s+/).map((type) => [type, name] as const)));

/** Checkpoints of these model types often name the wrong class, so transformers uses these classes regardless. */
const forcedClasses = byModelType({
  [genericClass]: `beam bigbird_pegasus ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite got_ocr2
    gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared hyperclovax internlm3 iquestcoder jamba kimi_linear
    mimo_v2_flash minicpm3 minimax_m2 ministral ministral3 mistral mixtral modernbert-decoder nemotron olmo2 olmo3
    olmo_hybrid persimmon phi3 phimoe stablelm xlm-roberta-xl`,
  Qwen2Tokenizer: 'qwen2',
  Qwen3_5Tokenizer: 'qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp',
});

/** For a checkpoint that names no class. */
const defaultClasses = byModelType({
  CohereTokenizer: 'cohere cohere2',
  ErgoTokenizer: 'ergo',
  GemmaTokenizer: 'gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma zaya',
  GPT2Tokenizer: 'codegen dbrx emu3 gpt-sw3 gpt2 gpt_neo gptj jais2 opt phi starcoder2',
  GPTNeoXTokenizer: 'falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm',
  Qwen2Tokenizer: 'dots3_note moss_transcribe_diarize qwen2_moe qwen3 qwen3_moe qwen3_next',
  Qwen3_5Tokenizer: 'qwen3_5_text qwen4 qwen4_moe qwen4_moe_text qwen4_text',
  RobertaTokenizer: 'bart data2vec-text roberta roberta-prelayernorm',
});

/** From config.json, tokenizer_config.json and tokenizer.json. */
export function tokenizerClass(config: JsonObject, settings: JsonObject, file: JsonObject): string {
  const forced = forcedClasses.get(config.model_type);
  const stated = settings.tokenizer_class || config.tokenizer_class;
  if (typeof stated !== 'string') return forced ?? defaultClasses.get(config.model_type) ?? genericClass;
  const name = stated.replace(/Fast$/, '');
  // If a checkpoint ships custom tokenizer code, its stated class is used. The code itself is never run.
  const hasCustomCode =
    Array.isArray(settings.auto_map) || (settings.auto_map as JsonObject | undefined)?.AutoTokenizer;
  if (hasCustomCode) return name;
  const isByteLevel = JSON.stringify([file.pre_tokenizer, file.decoder]).includes('"ByteLevel"');
  return forced ?? (name === 'LlamaTokenizer' && isByteLevel ? genericClass : name);
}
