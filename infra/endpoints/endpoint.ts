/** One endpoint as a run uses it: stored replies first, and then a turn, the budget, and as many tries as it takes. */
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import pRetry from 'p-retry';
import { FatalError } from '../../core/errors.ts';
import { type Question, type Reply, refusal } from '../../core/interfaces/endpoint.ts';
import { canonicalJson } from '../../core/json.ts';
import type { Store } from '../../store/store.ts';
import { sha256 } from '../files.ts';
import { bytesOf, type Exchange } from './chat-completions.ts';
import type { EndpointConfig } from './config.ts';
import { Ledger, type Spending } from './ledger.ts';
import { Replies } from './replies.ts';

export interface EndpointUse {
  name: string;
  config: EndpointConfig;
  /** Stands for the model. */
  identity: string;
  send(question: Question): Promise<Exchange>;
  store: Store;
  run: string;
  /** The run that this one was forked from, whose replies it takes. */
  parent?: string;
  signal: AbortSignal;
  /** Shows that the stage is not hung. */
  onWork?(): void;
}

type Failure = Exchange & { kind: 'failed' };

/** Thrown for a `Failure`, so that the request is retried. */
class TransientError extends Error {}

const LONGEST_BACKOFF_SECONDS = 60;
const LONGEST_WAIT_SECONDS = 900;
const [FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS] = [0.05, 10];
const LOOKUPS_AT_ONCE = 32;
const MOST_NAMES = 8;
/** A token takes at least a byte. This is for what the server's template adds. */
const TEMPLATE_TOKENS = 64;

function settled(totals: Spending, held: number, exchange?: Exchange): Spending {
  const released = { ...totals, held: totals.held - held };
  if (exchange?.kind !== 'reply') return released;
  return {
    ...released,
    replies: totals.replies + 1,
    input: totals.input + exchange.input,
    output: totals.output + exchange.output,
    servedBy: [...new Set(totals.servedBy.concat(exchange.servedBy ?? []))].slice(0, MOST_NAMES),
  };
}

export class Endpoint {
  readonly #use: EndpointUse;
  readonly #ledger: Ledger;
  readonly #replies: Replies;
  readonly #inherited?: Replies;
  readonly #turns: LimitFunction;
  readonly #lookups = pLimit(LOOKUPS_AT_ONCE);
  readonly #asked = new Map<string, Promise<Reply>>();
  /** Tries that hold a part of the budget, and will give most of it back. */
  readonly #holding = new Set<Promise<unknown>>();
  /** Once one question has failed for good, or the stage has ended, no other is sent. */
  readonly #stopper = new AbortController();
  readonly #stopped: AbortSignal;
  #quietUntil = 0;

  constructor(use: EndpointUse) {
    const { store, run, parent, name, config, signal } = use;
    this.#use = use;
    this.#ledger = new Ledger(store, run, name);
    this.#replies = new Replies(store, run, name);
    this.#inherited = parent === undefined ? undefined : new Replies(store, parent, name);
    this.#turns = pLimit(config.url === undefined ? 1 : config.concurrency);
    this.#stopped = AbortSignal.any([signal, this.#stopper.signal]);
    setMaxListeners(0, this.#stopped);
  }

  ask(question: Question): Promise<Reply> {
    const hash = sha256(canonicalJson([this.#use.identity, question]));
    const reply = this.#asked.get(hash) ?? this.#reply(hash, question).finally(() => this.#asked.delete(hash));
    this.#asked.set(hash, reply);
    return reply;
  }

  /** Waits for the replies that are under way, since they are paid for. */
  async close(): Promise<void> {
    this.#stopper.abort(new Error(`The endpoint ${this.#use.name} is closed.`));
    await Promise.allSettled(this.#asked.values());
  }

  async #reply(hash: string, question: Question): Promise<Reply> {
    const stored = await this.#lookups(() => this.#stored(hash));
    if (stored) return stored;
    return this.#turns(() =>
      this.#persist(hash, question).catch((error) => {
        this.#stopper.abort(error);
        throw this.#stopped.reason;
      }),
    );
  }

  async #stored(hash: string): Promise<Reply | undefined> {
    this.#use.signal.throwIfAborted();
    const own = await this.#replies.find(hash);
    if (own) return own;
    const inherited = await this.#inherited?.find(hash);
    return inherited && this.#replies.keep(hash, inherited);
  }

  /** A server's bad day never becomes a verdict: the attempt fails, and the next one asks again. */
  async #persist(hash: string, question: Question): Promise<Reply> {
    const { name, config, onWork } = this.#use;
    const tryOnce = async (tries: number): Promise<Reply> => {
      const outcome = await this.#try(hash, question);
      onWork?.();
      if (!('kind' in outcome)) return outcome;
      const { why, waitSeconds = 0 } = outcome;
      if (waitSeconds > LONGEST_WAIT_SECONDS) {
        throw new FatalError(
          `The endpoint ${name} ${why}, and asks for a wait of ${Math.ceil(waitSeconds)} s. After that, continue with temper retry.`,
        );
      }
      throw new TransientError(`The endpoint ${name} ${why}, at the last of ${tries} tries.`);
    };
    return pRetry(tryOnce, {
      retries: config.retries,
      // `randomize` multiplies by 1 to 2, so the first pause lies between half of `backoffSeconds` and all of it.
      minTimeout: config.backoffSeconds * 500,
      randomize: true,
      maxTimeout: LONGEST_BACKOFF_SECONDS * 1000,
      signal: this.#stopped,
      shouldRetry: ({ error }) => error instanceof TransientError,
    });
  }

  /** Sets aside the most that the question can cost, and then sends it. */
  async #try(hash: string, question: Question): Promise<Reply | Failure> {
    const { name, config, onWork } = this.#use;
    const { budget, timeoutSeconds } = config;
    if (budget === undefined) return this.#exchange(hash, question, 0);
    const most = bytesOf(question) + TEMPLATE_TOKENS + question.maxTokens;
    let still = { used: -1, seconds: 0 };
    for (;;) {
      await this.#quiet();
      const others = [...this.#holding];
      let [spent, used] = [0, 0];
      const fits = await this.#ledger.update((totals) => {
        spent = totals.input + totals.output;
        used = spent + totals.held;
        return used + most <= budget ? { ...totals, held: totals.held + most } : undefined;
      });
      if (fits) {
        const work = this.#exchange(hash, question, most);
        const ended: Promise<unknown> = work.catch(() => {}).then(() => this.#holding.delete(ended));
        this.#holding.add(ended);
        return work;
      }
      others.push(...this.#holding);
      if (others.length > 0) {
        await Promise.race(others);
        continue;
      }
      // What is held may be another worker's, and come back. It is lost once it has outlasted any try.
      if (still.used !== used) still = { used, seconds: 0 };
      if (spent + most > budget || still.seconds > timeoutSeconds) {
        throw new FatalError(
          `The run has used ${used} of the ${budget} tokens that the endpoint ${name} allows it, and the next question ` +
            `may take ${most}. Raise that endpoint's budget, and continue with temper retry: no reply is paid for twice.`,
        );
      }
      const pause = Math.min(LONGEST_POLL_SECONDS, still.seconds || FIRST_POLL_SECONDS);
      await sleep(pause * 1000, undefined, { signal: this.#stopped });
      still.seconds += pause;
      onWork?.();
    }
  }

  async #exchange(hash: string, question: Question, held: number): Promise<Reply | Failure> {
    let exchange: Exchange | undefined;
    let isLost = false;
    try {
      await this.#quiet();
      exchange = await this.#use.send(question).catch((error) => {
        isLost = this.#use.signal.aborted;
        throw error;
      });
      if (exchange.kind === 'failed') {
        isLost = exchange.mayBeBilled;
        this.#quietUntil = Math.max(this.#quietUntil, performance.now() + (exchange.waitSeconds ?? 0) * 1000);
        return exchange;
      }
      // A refusal costs nothing, and is not stored, so that a server which has been given more room is asked again.
      if (exchange.kind === 'refused') return refusal(exchange.why);
      return await this.#replies.keep(hash, { ...exchange.reply, tokens: exchange.input + exchange.output });
    } finally {
      if (exchange?.kind === 'reply' || (held > 0 && !isLost))
        await this.#ledger.update((totals) => settled(totals, held, exchange));
    }
  }

  /** Retry-After is about the client, so every question waits. */
  async #quiet(): Promise<void> {
    while (performance.now() < this.#quietUntil)
      await sleep(this.#quietUntil - performance.now(), undefined, { signal: this.#stopped });
    this.#stopped.throwIfAborted();
  }
}
