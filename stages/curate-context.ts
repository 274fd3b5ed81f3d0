import type { BlobRef } from '../core/blob.ts';
import type { ChatFormat } from '../core/chat-format.ts';
import type { PinnedDataset } from '../core/dataset-spec.ts';
import type { Task } from '../core/task.ts';
import type { Verdict } from '../core/verifier.ts';
import type { Audit } from '../verifiers/audit.ts';

/** What the curate stage is handed. */
export interface CurateContext {
  readonly seed: number;
  readonly signal: AbortSignal;
  /** Files of the worker's plug-ins. */
  readonly plugins: readonly string[];
  dataset(name: string): PinnedDataset;
  /** The tasks of a dataset: those that an earlier curate stage kept, or else its source's. Both splits. */
  tasks(name: string, onBadRow?: (row: { place: string; reason: string }) => void): AsyncIterable<Task>;
  /** Present if `curateNeeds` asked for the tokenizer or the engine. */
  chat(dataset: string): Promise<ChatFormat>;
  /** Responses of the current model, as text. Present if `curateNeeds` asked for the engine. */
  respond(
    dataset: string,
    tasks: Task[],
    sampling: { samples: number; maxTokens: number; temperature: number },
  ): Promise<string[][]>;
  /** Grades with the dataset's verifier; with `ignoreFormat`, less its format requirement (`withoutFormat`). */
  verify(
    dataset: string,
    cases: { task: Task; response: string }[],
    options?: { ignoreFormat?: boolean },
  ): Promise<Verdict[]>;
  /**
   * Work that a later attempt must not repeat. If the key is committed, returns the stored value. Otherwise runs
   * `work`, and commits its value (JSON) together with the blobs that it saved.
   */
  once<T>(key: string, work: (save: (name: string, body: Uint8Array) => Promise<BlobRef>) => Promise<T>): Promise<T>;
  readBlob(blob: BlobRef): Promise<Uint8Array>;
  /** Also tells the worker that the stage is not hung: call it at least once a minute. */
  progress(done: number, total?: number): void;
  warn(message: string): void;
}

export interface CurateOutput {
  summary: {
    read: number;
    kept: number;
    /** In the order of the steps. */
    dropped: Record<string, number>;
    /** By dataset, if a verifier-audit step ran. */
    audit?: Record<string, Omit<Audit, 'affected' | 'uncheckable'>>;
  };
  /** Gzipped JSON lines, one Task each. */
  kept: BlobRef[];
  /** Gzipped JSON lines: `{ id, reason, detail }`. */
  dropped: BlobRef[];
}
