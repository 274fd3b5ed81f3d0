import type { Completion, SampleRequest } from '../../core/interfaces/engine.ts';
import { responsePositions, type Trajectory, temperaturesFrom } from '../../core/interfaces/trajectory.ts';
import { seedOf } from '../../core/random.ts';
import type { ChatFormat } from '../../core/text/chat-format.ts';
import type { Task } from '../../core/text/task.ts';
import { type Turn, writeTranscript } from '../../core/text/transcript.ts';
import type { Move, Reaction } from './react.ts';
import type { Rules } from './rules.ts';

/** `tokens` are the policy's alone. */
export interface Played extends Completion {
  /** Of an episode. Its tokens are all of them: the prompt's, the policy's and the observations'. */
  episode?: Required<Pick<Trajectory, 'tokens' | 'positions' | 'text' | 'turns'>>;
}

export interface EpisodeSetup {
  task: Task;
  /** The dataset whose rules these are. */
  source: string;
  rules: Rules;
  chat: ChatFormat;
  /** As for a single answer: `maxTokens` is the room for all that follows the prompt. */
  request: SampleRequest;
}

/** One episode in play. Its tokens only ever grow. */
export class Episode {
  readonly setup: EpisodeSetup;
  readonly #sample: number;
  readonly #tokens: number[];
  readonly #positions: number[] = [];
  readonly #taken: (Completion & { reward?: number })[] = [];
  readonly #turns: Turn[] = [];
  #malformed: string | undefined;
  #stop: Completion['stop'] | undefined;

  constructor(setup: EpisodeSetup, sample: number, opening: Completion) {
    this.setup = setup;
    this.#sample = sample;
    this.#tokens = [...setup.request.prefix];
    this.take(opening);
  }

  get isOver(): boolean {
    return this.#stop !== undefined;
  }

  get #room(): number {
    const { prefix, maxTokens } = this.setup.request;
    return prefix.length + maxTokens - this.#tokens.length;
  }

  take(completion: Completion): void {
    const { task, chat } = this.setup;
    const { turn, malformed } = chat.turns!.read(task.prompt, completion.tokens);
    this.#positions.push(...responsePositions(this.#tokens.length, completion.tokens.length));
    this.#tokens.push(...completion.tokens);
    this.#taken.push({ ...completion });
    this.#turns.push(turn);
    this.#malformed = malformed;
    if (completion.stop === 'length') this.#stop = 'length';
  }

  move(): Move {
    const { task, rules } = this.setup;
    return { task, turns: [...this.#turns], malformed: this.#malformed, isLast: this.#taken.length >= rules.maxTurns };
  }

  observe({ observations, reward, done }: Reaction): void {
    this.#taken.at(-1)!.reward = reward;
    this.#turns.push(...observations);
    const tokens = done ? [] : this.setup.chat.turns!.observationTokens(observations);
    if (done) this.#stop = 'stop';
    else if (tokens.length >= this.#room) this.#stop = 'length';
    else this.#tokens.push(...tokens);
  }

  /** For its next turn. A list of temperatures goes by the policy's own tokens. */
  request(): SampleRequest {
    const { request, rules } = this.setup;
    const maxTokens = Math.min(this.#room, rules.turnTokens);
    return {
      ...request,
      prefix: [...this.#tokens],
      count: 1,
      maxTokens,
      temperature: temperaturesFrom(request.temperature, this.#positions.length, maxTokens),
      seed: seedOf(request.seed, 'turn', this.#taken.length, this.#sample),
    };
  }

  played(): Played {
    const turns = this.#taken.map(({ tokens, reward }) => ({ length: tokens.length, reward }));
    return {
      tokens: this.#taken.flatMap(({ tokens }) => tokens),
      logprobs: this.#taken.flatMap(({ logprobs }) => logprobs),
      entropies: this.#taken.flatMap(({ entropies }) => entropies),
      stop: this.#stop!,
      episode: { tokens: this.#tokens, positions: this.#positions, text: writeTranscript(this.#turns), turns },
    };
  }
}
