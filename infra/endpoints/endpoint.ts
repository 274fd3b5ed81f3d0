/**
 * A run's client for one endpoint. A question is answered from the stored replies if possible. Otherwise it waits under
 * the concurrency limit, reserves tokens from the budget, and is sent with retries.
 */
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
  /** Identifies the model. It is hashed with each question to key the stored reply. */
  identity: string;
  send(question: Question): Promise<Exchange>;
  store: Store;
  run: string;
  /** The run that this one was forked from, whose stored replies are reused. */
  parent?: string;
  signal: AbortSignal;
  /** Called on progress, so that the hang watchdog does not kill the stage. */
  onWork?(): void;
}

type Failure = Exchange & { kind: 'failed' };

/** Thrown for a `Failure`, so that the request is retried. */
class TransientError extends Error {}

const LONGEST_BACKOFF_SECONDS = 60;
const LONGEST_WAIT_SECONDS = 900;
const [FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS] = [0.05, 10];
const CONCURRENT_LOOKUPS = 32;
/** How many different model names, as reported by the server, the ledger keeps. */
const MAX_SERVED_NAMES = 8;
/** An allowance for the tokens that the server's chat template adds to a prompt. */
const TEMPLATE_TOKENS = 64;

/** The totals after a request: its reservation of `held` tokens is released, and its real usage is added. */
function settled(totals: Spending, held: number, exchange?: Exchange): Spending {
  const released = { ...totals, held: totals.held - held };
  if (exchange?.kind !== 'reply') return released;
  return {
    ...released,
    replies: totals.replies + 1,
    input: totals.input + exchange.input,
    output: totals.output + exchange.output,
    servedBy: [...new Set(totals.servedBy.concat(exchange.servedBy ?? []))].slice(0, MAX_SERVED_NAMES),
  };
}

export class Endpoint {
  readonly #use: EndpointUse;
  readonly #ledger: Ledger;
  readonly #replies: Replies;
  readonly #inherited?: Replies;
  readonly #requests: LimitFunction;
  readonly #lookups = pLimit(CONCURRENT_LOOKUPS);
  readonly #pending = new Map<string, Promise<Reply>>();
  /** Requests in flight that have reserved part of the budget. Each releases what it did not use when it ends. */
  readonly #reserving = new Set<Promise<unknown>>();
  /** Aborted when a question has failed permanently or the stage has ended. No further request is sent after that. */
  readonly #stopper = new AbortController();
  readonly #stopped: AbortSignal;
  #retryAfter = 0;

  constructor(use: EndpointUse) {
    const { store, run, parent, name, config, signal } = use;
    this.#use = use;
    this.#ledger = new Ledger(store, run, name);
    this.#replies = new Replies(store, run, name);
    this.#inherited = parent === undefined ? undefined : new Replies(store, parent, name);
    this.#requests = pLimit(config.url === undefined ? 1 : config.concurrency);
    this.#stopped = AbortSignal.any([signal, this.#stopper.signal]);
    setMaxListeners(0, this.#stopped);
  }

  ask(question: Question): Promise<Reply> {
    const hash = sha256(canonicalJson([this.#use.identity, question]));
    const reply = this.#pending.get(hash) ?? this.#reply(hash, question).finally(() => this.#pending.delete(hash));
    this.#pending.set(hash, reply);
    return reply;
  }

  /** Waits for the requests in flight, so that replies which will be billed are stored. */
  async close(): Promise<void> {
    this.#stopper.abort(new Error(`The endpoint ${this.#use.name} is closed.`));
    await Promise.allSettled(this.#pending.values());
  }

  async #reply(hash: string, question: Question): Promise<Reply> {
    const stored = await this.#lookups(() => this.#stored(hash));
    if (stored) return stored;
    return this.#requests(() =>
      this.#askWithRetries(hash, question).catch((error) => {
        this.#stopper.abort(error);
        throw this.#stopped.reason;
      }),
    );
  }

  async #stored(hash: string): Promise<Reply | undefined> {
    this.#use.signal.throwIfAborted();
    const found = await this.#replies.find(hash);
    if (found) return found;
    const inherited = await this.#inherited?.find(hash);
    return inherited && this.#replies.keep(hash, inherited);
  }

  /**
   * If the retries run out, the attempt fails and the next one asks again. An outage is never recorded as a verdict.
   */
  async #askWithRetries(hash: string, question: Question): Promise<Reply> {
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

  /** Reserves the most that the question can cost from the budget, waiting until it fits, and then sends it. */
  async #try(hash: string, question: Question): Promise<Reply | Failure> {
    const { name, config, onWork } = this.#use;
    const { budget, timeoutSeconds } = config;
    if (budget === undefined) return this.#exchange(hash, question, 0);
    // A token is at least one byte, so the prompt's size in bytes bounds its tokens.
    const maxCost = bytesOf(question) + TEMPLATE_TOKENS + question.maxTokens;
    // How long the total of spent and reserved tokens has stayed the same.
    let unchanged = { used: -1, seconds: 0 };
    for (;;) {
      await this.#awaitRetryAfter();
      const others = [...this.#reserving];
      let [spent, used] = [0, 0];
      const fits = await this.#ledger.update((totals) => {
        spent = totals.input + totals.output;
        used = spent + totals.held;
        return used + maxCost <= budget ? { ...totals, held: totals.held + maxCost } : undefined;
      });
      if (fits) {
        const work = this.#exchange(hash, question, maxCost);
        const ended: Promise<unknown> = work.catch(() => {}).then(() => this.#reserving.delete(ended));
        this.#reserving.add(ended);
        return work;
      }
      others.push(...this.#reserving);
      if (others.length > 0) {
        await Promise.race(others);
        continue;
      }
      // The reserved tokens may belong to another worker, which will release them. If they outlast the request timeout,
      // that worker has died and they count as spent.
      if (unchanged.used !== used) unchanged = { used, seconds: 0 };
      if (spent + maxCost > budget || unchanged.seconds > timeoutSeconds) {
        throw new FatalError(
          `The run has used ${used} of the ${budget} tokens that the endpoint ${name} allows it, and the next question ` +
            `may take ${maxCost}. Raise that endpoint's budget, and continue with temper retry: no reply is paid for twice.`,
        );
      }
      const pause = Math.min(LONGEST_POLL_SECONDS, unchanged.seconds || FIRST_POLL_SECONDS);
      await sleep(pause * 1000, undefined, { signal: this.#stopped });
      unchanged.seconds += pause;
      onWork?.();
    }
  }

  async #exchange(hash: string, question: Question, held: number): Promise<Reply | Failure> {
    let exchange: Exchange | undefined;
    // If the server may have billed a request whose reply never arrived, its reservation is never released.
    let isLost = false;
    try {
      await this.#awaitRetryAfter();
      exchange = await this.#use.send(question).catch((error) => {
        isLost = this.#use.signal.aborted;
        throw error;
      });
      if (exchange.kind === 'failed') {
        isLost = exchange.mayBeBilled;
        this.#retryAfter = Math.max(this.#retryAfter, performance.now() + (exchange.waitSeconds ?? 0) * 1000);
        return exchange;
      }
      // A refusal costs nothing and is not stored, so the question is asked again in case the server's limits have been
      // raised.
      if (exchange.kind === 'refused') return refusal(exchange.why);
      return await this.#replies.keep(hash, { ...exchange.reply, tokens: exchange.input + exchange.output });
    } finally {
      if (exchange?.kind === 'reply' || (held > 0 && !isLost))
        await this.#ledger.update((totals) => settled(totals, held, exchange));
    }
  }

  /** Retry-After applies to the whole client, so every question waits for it. */
  async #awaitRetryAfter(): Promise<void> {
    while (performance.now() < this.#retryAfter)
      await sleep(this.#retryAfter - performance.now(), undefined, { signal: this.#stopped });
    this.#stopped.throwIfAborted();
  }
}
