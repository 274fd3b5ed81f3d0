/**
 * Times several implementations ("sides") of one workload. Each is a process, and they take turns, so that only one
 * works at a time and any drift in the machine's speed affects all alike.
 */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import type { Device } from '../../core/interfaces/engine.ts';
import type { LaunchSpec } from '../../core/recipe/engine-spec.ts';
import { engineEnvironment } from '../../engines/launch.ts';
import { ownExecArgv } from '../../infra/own-modules.ts';
import { MARK, markedProcesses, signalAll } from '../chaos/processes.ts';

/** Its script reads `job` from the file that it is given, and follows the protocol of turns.ts. */
export interface Side {
  name: string;
  command: string[];
  env: Record<string, string>;
  job: object;
}

export interface Measured<Report> {
  name: string;
  /** For each turn. */
  seconds: number[];
  /** The peak resident memory of each process in its tree, summed. */
  peakBytes: number;
  report: Report;
}

const FOLDER = fileURLToPath(new URL('.', import.meta.url));
const beside = (script: string): string => resolve(FOLDER, script);

export async function temperSide(
  script: string,
  engine: LaunchSpec,
  job: object,
  device: Device = 'cpu',
): Promise<Side> {
  const command = [process.execPath, ...ownExecArgv(), beside(script)];
  return { name: engine.kind, command, env: await engineEnvironment(engine, device), job: { ...job, engine } };
}

/** By default glibc hands big tensors back to the system, and PyTorch then loses much of its time to page faults. */
const KEEP_MEMORY = { MALLOC_MMAP_MAX_: '0', MALLOC_TRIM_THRESHOLD_: String(2 ** 33) };

const ON_THE_CPU = { ...KEEP_MEMORY, CUDA_VISIBLE_DEVICES: '' };

export function pythonSide(
  name: string,
  python: string,
  script: string,
  job: object,
  more: Side['env'] = ON_THE_CPU,
): Side {
  const env = {
    PYTHONPATH: [FOLDER, process.env.PYTHONPATH ?? []].flat().join(delimiter),
    PYTHONDONTWRITEBYTECODE: '1',
    TRANSFORMERS_VERBOSITY: 'error',
  };
  return { name, command: [python, beside(script)], env: { ...env, ...more }, job };
}

function peakOf(pid: number): number {
  try {
    return 1024 * Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0);
  } catch {
    return 0;
  }
}

function start({ name, command: [program, ...args], env, job }: Side, scratch: string) {
  const [mark, file] = [randomUUID(), join(scratch, `${name}.json`)];
  writeFileSync(file, JSON.stringify({ ...job, scratch: join(scratch, name) }));
  const child = spawn(program!, [...args, file], {
    env: { ...process.env, ...env, [MARK]: mark },
    stdio: ['pipe', 2, 2, 'pipe'],
  });
  child.on('error', (error) => console.error(error.message));
  child.stdin!.on('error', () => {});
  const lines = createInterface({ input: child.stdio[3] as Readable })[Symbol.asyncIterator]();
  const tree = (): number[] => markedProcesses(mark).map(({ pid }) => pid);
  const heard = async (): Promise<string> => {
    const { done, value } = await lines.next();
    if (done) throw new Error(`${name} ended early. Its error is above.`);
    return value;
  };
  const turn = (): Promise<string> => {
    child.stdin!.write('\n');
    return heard();
  };
  return { name, tree, heard, turn, seconds: [] as number[], peakBytes: 0 };
}

export async function alternate<Report>(sides: Side[], turns: number, scratch: string): Promise<Measured<Report>[]> {
  const running = sides.map((side) => start(side, scratch));
  try {
    await Promise.all(running.map(({ heard }) => heard()));
    for (let turn = 1; turn <= turns; turn++) {
      for (const side of running) {
        const began = performance.now();
        await side.turn();
        side.seconds.push((performance.now() - began) / 1000);
        side.peakBytes = Math.max(
          side.peakBytes,
          side.tree().reduce((total, pid) => total + peakOf(pid), 0),
        );
        console.error(`${side.name}, ${turn} of ${turns}: ${side.seconds.at(-1)!.toFixed(1)} s`);
      }
    }
    const reports = await Promise.all(running.map(({ turn }) => turn()));
    return running.map(({ name, seconds, peakBytes }, i) => ({
      name,
      seconds,
      peakBytes,
      report: JSON.parse(reports[i]!),
    }));
  } finally {
    for (const { tree } of running) signalAll(tree(), 'SIGKILL');
  }
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}
