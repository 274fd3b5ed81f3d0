/** Verifiers for commands that run outside a run. Their judges' replies last as long as the command. */
import { join } from 'node:path';
import type { Ask } from '../core/endpoint.ts';
import { loadEndpoints } from '../infra/endpoints/config.ts';
import { withScratch } from '../infra/scratch.ts';
import type { Endpoints } from '../stages/endpoints/endpoints.ts';
import { JudgedPool } from '../verifiers/judged-pool.ts';

export interface JudgingFlags {
  plugin: string[];
  endpoints?: string;
  store: string;
}

export async function withVerifiers<T>(flags: JudgingFlags, work: (pool: JudgedPool) => Promise<T>): Promise<T> {
  const configs = loadEndpoints(flags.endpoints);
  return withScratch(async (scratch) => {
    const opened = new Map<string, Promise<Endpoints>>();
    const open = async (name: string): Promise<Endpoints> =>
      (await import('../stages/endpoints/standalone.ts')).standalone(name, configs, flags.store, join(scratch, name));
    const ask: Ask = async (name, question) => {
      if (!opened.has(name)) opened.set(name, open(name));
      return (await opened.get(name)!).ask(name, question);
    };
    const pool = new JudgedPool(flags.plugin, ask);
    try {
      return await work(pool);
    } finally {
      await pool.close();
      for (const result of await Promise.allSettled(opened.values()))
        if (result.status === 'fulfilled') await result.value.close();
    }
  });
}
