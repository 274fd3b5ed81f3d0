import type { ChatSpec } from '../recipe/chat-spec.ts';
import type { ModelFiles } from './blob.ts';

export interface StoredModel {
  files: ModelFiles;
  /** The checksum of the weights file, or of the list of checksums where there are several files. */
  sha256: string;
  /** The hub id or folder that its lineage starts from. */
  baseName: string;
  /** The chat settings that it was last trained with. */
  chat?: ChatSpec;
}

export const WEIGHTS_FILE = 'model.safetensors';
export const ADAPTER_FILE = 'adapter_model.safetensors';
export const ADAPTER_CONFIG_FILE = 'adapter_config.json';

export const holdsWeights = (name: string): boolean => /\.safetensors(\.index\.json)?$/.test(name);

/** Config, tokenizer and template: what stays the same when the weights are replaced. */
export function withoutWeights(files: ModelFiles): ModelFiles {
  const kept = Object.entries(files).filter(([name]) => !holdsWeights(name) && name !== ADAPTER_CONFIG_FILE);
  return Object.fromEntries(kept);
}

export function modelRef(run: string, stage: string): string {
  return `run:${run}/${stage}`;
}

export function parseModelRef(ref: string): { run: string; stage?: string } | { alias: string } | undefined {
  if (ref.startsWith('alias:')) return { alias: ref.slice('alias:'.length) };
  const [, run, stage] = /^run:(.+?)(?:\/([^/]+))?$/.exec(ref) ?? [];
  return run === undefined ? undefined : { run, stage };
}
