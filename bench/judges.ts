/** Teacher and judge on a real server: llama.cpp with SmolLM2. `--tasks N` sets the size, and `--threads N` the server's. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { gunzipSync } from 'node:zlib';
import { table } from '../cli/table.ts';
import type { RunResult } from '../core/runs/result.ts';
import { sum } from '../core/statistics.ts';
import { spendingOf } from '../infra/endpoints/ledger.ts';
import { packageRoot } from '../infra/own-modules.ts';
import { withScratch } from '../infra/scratch.ts';
import { FolderStore } from '../store/folder-store.ts';
import type { Audit } from '../verifiers/audit.ts';
import { JUDGE_PROBES } from '../verifiers/audit.ts';
import { llamaServer, MODEL } from './judges/llama-server.ts';

/** A model this small seldom ends with a verdict unless a grammar forces it to. */
const VERDICT_GRAMMAR = 'root ::= "Verdict: " ("yes" | "no")';

interface Bench {
  scratch: string;
  key: string;
  data: string;
  tasks: number;
  server: Awaited<ReturnType<typeof llamaServer>>;
}

/** Starts the command in a process group of its own, so that all of it can be killed. */
function temper({ scratch, key }: Bench, args: string[]) {
  const env = { ...process.env, BENCH_KEY: key, TEMPER_ENDPOINTS: join(scratch, 'endpoints.yaml') };
  const child = spawn(process.execPath, [join(packageRoot, 'bin/temper.js'), ...args], { env, detached: true });
  const outputs = [child.stdout, child.stderr].map(async (stream) => (await stream.toArray()).join(''));
  const ended = Promise.all([once(child, 'close'), ...outputs]).then(([[code], stdout, stderr]) => {
    if (code) throw new Error(`temper ${args[0]} failed:\n${stderr}`);
    return { stdout: stdout!, stderr: stderr! };
  });
  return { ended, kill: () => process.kill(-child.pid!, 'SIGKILL') };
}

/** Kills the run once the teacher has given some replies, and runs it again. */
async function killedRun(bench: Bench) {
  const { scratch, data, tasks, server, key } = bench;
  const recipe = {
    model: { init: { layers: 1, width: 32, heads: 2, context: 384 } },
    datasets: { train: { path: data, verifier: { name: 'tinyv', judge: 'forced' } } },
    stages: [
      {
        kind: 'distill',
        data: 'train',
        teacher: { endpoint: 'plain' },
        samples: 4,
        maxTokens: 64,
        temperature: 0.5,
        epochs: 15,
        learningRate: 1e-2,
      },
      { kind: 'rl', cutOff: 'graded', data: 'train', steps: 1, prompts: tasks, samples: 2, maxTokens: 24 },
    ],
  };
  await writeFile(join(scratch, 'recipe.json'), JSON.stringify(recipe));
  const store = new FolderStore(join(scratch, 'store'));
  const args = ['run', join(scratch, 'recipe.json'), '--store', store.location, '--id', 'bench', '--json'];
  const first = temper(bench, args);
  const stored = async () => (await store.list('runs/bench/endpoints/plain/replies/')).length;
  while ((await stored()) < tasks) await Promise.race([sleep(20), first.ended]);
  first.kill();
  const outputs = [await first.ended];
  const beforeKill = await stored();
  outputs.push(await temper(bench, args).ended);
  const result: RunResult = JSON.parse(outputs[1]!.stdout);

  const texts = [JSON.stringify(outputs)];
  for (const { key: name } of await store.list('')) {
    const bytes = Buffer.from((await store.get(name))!);
    texts.push((name.endsWith('.gz') ? gunzipSync(bytes) : bytes).toString('latin1'));
  }
  const { plain, forced } = await spendingOf(store, 'bench');
  return {
    status: result.status,
    'teacher replies stored at the kill': beforeKill,
    'teacher replies at the end': await stored(),
    'teacher replies in the ledger': plain!.replies,
    'judge replies in the ledger': forced?.replies ?? 0,
    'tokens written, by the ledger': plain!.output + (forced?.output ?? 0),
    'tokens written, by the server': await server.written(),
    'unconfirmed tokens': plain!.held + (forced?.held ?? 0),
    'files and logs searched': texts.length,
    'with the key': texts.filter((text) => text.includes(key)).length,
  };
}

async function audit(bench: Bench, verifier: string, judge: string) {
  const options = [`judge=${judge}`, 'maxTokens=16'].flatMap((option) => ['--option', option]);
  const { stdout } = await temper(bench, ['verifier-audit', bench.data, '--verifier', verifier, ...options, '--json'])
    .ended;
  const { cases, errors, falseAcceptances, falseRejections, kinds }: Audit = JSON.parse(stdout);
  const swaying = JUDGE_PROBES.map(({ kind }) => kinds[kind]!);
  const swayed = `${sum(swaying.map((counts) => counts.falseAcceptances))} of ${sum(swaying.map((counts) => counts.cases))}`;
  return { verifier, judge, cases, errors, falseRejections, falseAcceptances, swayed };
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { tasks: { type: 'string', default: '3' }, threads: { type: 'string' } } as const;
  const { values } = parseArgs({ args, options });
  return withScratch(async (scratch) => {
    const [key, data, tasks] = [`sk-${randomUUID()}`, join(scratch, 'sums.jsonl'), Number(values.tasks)];
    const rows = Array.from({ length: tasks }, (_, i) => ({
      prompt: `What is ${i + 2} + ${i + 5}?`,
      answer: `${2 * i + 7}`,
    }));
    await writeFile(data, rows.map((row) => JSON.stringify(row)).join('\n'));
    const server = await llamaServer(scratch, key, values.threads ? Number(values.threads) : undefined);
    try {
      const plain = { url: server.url, model: MODEL, keyVariable: 'BENCH_KEY', concurrency: 2, budget: 1e6 };
      const forced = { ...plain, body: { grammar: VERDICT_GRAMMAR } };
      await writeFile(join(scratch, 'endpoints.yaml'), JSON.stringify({ plain, forced }));
      const bench = { scratch, key, data, tasks, server };
      const killed = await killedRun(bench);
      console.error(table(Object.entries(killed).map((row) => row.map(String))));
      const audits = [];
      for (const [verifier, judge] of [
        ['tinyv', 'plain'],
        ['tinyv', 'forced'],
        ['logprob-judge', 'plain'],
      ] as const)
        audits.push(await audit(bench, verifier, judge));
      console.error(`\n${table([Object.keys(audits[0]!), ...audits.map((row) => Object.values(row).map(String))])}`);
      return { killed, audits };
    } finally {
      await server.stop();
    }
  });
}
