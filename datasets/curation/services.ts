import type { Ask } from '../../core/interfaces/endpoint.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import type { ChatFormat } from '../../core/text/chat-format.ts';
import type { Task } from '../../core/text/task.ts';

/** What a curate stage provides to its steps. */
export interface Services {
  readonly seed: number;
  /**
   * The tasks of a dataset, for training and validation alike: those that an earlier curate stage kept, or else all of
   * them.
   */
  tasks(name: string, onBadRow?: (row: { place: string; reason: string }) => void): AsyncIterable<Task>;
  /** Works if `curateNeeds` asked for the tokenizer or the engine. */
  chat(dataset: string): Promise<ChatFormat>;
  /** Responses of the current model, as text. Works if `curateNeeds` asked for the engine. */
  respond(
    dataset: string,
    tasks: Task[],
    sampling: { samples: number; maxTokens: number; temperature: number },
  ): Promise<string[][]>;
  /** The verdicts on such responses. */
  solve(...asked: Parameters<Services['respond']>): Promise<Verdict[][]>;
  /** With `ignoreFormat`, a bare gold answer can pass a verifier that requires a thinking block or a box. */
  verify(
    dataset: string,
    cases: { task: Task; response: string }[],
    options?: { ignoreFormat?: boolean },
  ): Promise<Verdict[]>;
  /** Asks an endpoint that one of the steps names. */
  ask: Ask;
  warn(message: string): void;
}
