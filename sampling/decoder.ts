/**
 * From requests to completions. They are decoded in pieces, and each piece is committed as it finishes, so a later
 * attempt decodes only the rest. In slots a piece is one answer. Otherwise it is a batch that the recipe fixes.
 */

import type { Once } from '../attempts/workspace.ts';
import type { Completion, SampleCall, SampleRequest, Sampler } from '../core/interfaces/engine.ts';
import { sha256 } from '../infra/files.ts';

export interface Decoder {
  /** Whether an answer can be asked for by itself, at no cost in speed and with no change to its bits. */
  isContinuous: boolean;
  /** Each request's completions, as soon as it has them all. */
  decode(requests: SampleRequest[], signal: AbortSignal): Promise<Completion[]>[];
}

/** The weights to sample from, and where their pieces are kept. */
export interface Source {
  sampler: Sampler;
  models: SampleCall['models'];
  /** Stands for the weights in the keys of parts. */
  id: string;
  parts: Once;
  /** The key of a batch's part. Undefined if the caller commits that very batch itself. */
  batchKey(requests: SampleRequest[]): string | undefined;
  /** Leaves out logprobs and entropies, which take most of a part's bytes. */
  tokensOnly?: boolean;
  onProgress(): void;
}

/** A stage's log lists the key of every answer that it has committed, so they are short. */
const KEY_LENGTH = 24;

/** Requests of at most so many answers each, which draw what the whole would have drawn. */
export function split(request: SampleRequest, most: number): SampleRequest[] {
  if (request.count <= most) return [request];
  return Array.from({ length: Math.ceil(request.count / most) }, (_, i) => ({
    ...request,
    count: Math.min(most, request.count - i * most),
    first: (request.first ?? 0) + i * most,
  }));
}

/** Batches of as many prompts as give at most `sampleBatch` answers. */
export function batchesOf<T>(prompts: readonly T[], samples: number, sampleBatch: number): T[][] {
  const size = Math.max(1, Math.floor(sampleBatch / samples));
  return Array.from({ length: Math.ceil(prompts.length / size) }, (_, i) => prompts.slice(i * size, (i + 1) * size));
}

/** Decodes in batches of at most `sampleBatch` answers. Their shapes affect rounding, so nothing else decides them. */
export function batchDecoder(
  sampleBatch: number,
  decodeBatches: (batches: SampleRequest[][], signal: AbortSignal) => Promise<Completion[][]>[],
): Decoder {
  function decode(requests: SampleRequest[], signal: AbortSignal): Promise<Completion[]>[] {
    const batches: SampleRequest[][] = [];
    let room = 0;
    const places = requests.map((request) =>
      split(request, sampleBatch).map((part) => {
        if (part.count > room) {
          batches.push([]);
          room = sampleBatch;
        }
        room -= part.count;
        return { batch: batches.length - 1, index: batches.at(-1)!.push(part) - 1 };
      }),
    );
    const decoded = decodeBatches(batches, signal);
    return places.map(async (own) => {
      return (await Promise.all(own.map(async ({ batch, index }) => (await decoded[batch]!)[index]!))).flat();
    });
  }
  return { isContinuous: false, decode };
}

/** Decodes on this worker. */
export function localDecoder(source: Source, sampleBatch: number): Decoder {
  const { sampler, models, id, parts, onProgress } = source;

  function piece(key: string | undefined, requests: SampleRequest[], signal: AbortSignal): Promise<Completion[][]> {
    const sample = async (): Promise<Completion[][]> => {
      signal.throwIfAborted();
      const groups = await sampler.sample({ models, requests, onProgress }, signal);
      if (!source.tokensOnly) return groups;
      return groups.map((group) => group.map((completion) => ({ ...completion, logprobs: [], entropies: [] })));
    };
    return key === undefined ? sample() : parts.once(key, sample);
  }

  async function inSlots(request: SampleRequest, signal: AbortSignal): Promise<Completion[]> {
    const asked = sha256(JSON.stringify([id, { ...request, count: undefined, first: undefined }]));
    const answers = split(request, 1).map((one) =>
      piece(`answer ${asked.slice(0, KEY_LENGTH)} ${one.first ?? 0}`, [one], signal),
    );
    return (await Promise.all(answers)).flat(2);
  }

  onProgress();
  if (sampler.slotsFor(models))
    return { isContinuous: true, decode: (requests, signal) => requests.map((own) => inSlots(own, signal)) };
  return batchDecoder(sampleBatch, (batches, signal) => {
    let previous: Promise<Completion[][]> = Promise.resolve([]);
    return batches.map((batch) => {
      previous = previous.then(() => piece(source.batchKey(batch), batch, signal));
      return previous;
    });
  });
}
