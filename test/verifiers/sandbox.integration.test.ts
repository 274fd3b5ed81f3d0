// Every hostile program here stops by itself after a small, fixed amount, so that a failed cap cannot hurt the machine.
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { VerifierPool } from '../../verifiers/pool.ts';
import { SandboxError } from '../../verifiers/sandbox/host.ts';
import { nodeRuntime, pythonRuntime } from '../../verifiers/sandbox/runtimes.ts';
import { runSandboxed } from '../../verifiers/sandbox/sandbox.ts';
import { sandboxStatus } from '../../verifiers/sandbox/status.ts';
import { temporaryFolder } from '../support/folders.ts';

const limits = { cpuSeconds: 1, memoryMb: 128, outputMb: 1 };
const python = (source) => runSandboxed(pythonRuntime(source, limits));
const node = (source) => runSandboxed(nodeRuntime(source, { ...limits, memoryMb: 256, cpuSeconds: 4 }));

/** How many times the statement succeeds, out of `most`. */
async function successes(statement, most = 1) {
  const { stdout } = await python(`import mmap, os, socket, threading, time
kept = []
try:
    for i in range(${most}):
        ${statement}
        kept.append(0)
except (OSError, RuntimeError, MemoryError, KeyError):
    pass
print(kept.count(0), flush=True)
os._exit(0)`);
  expect(stdout).toMatch(/^\d+\n$/);
  return Number(stdout);
}

afterEach(() => vi.unstubAllEnvs());

describe.runIf(process.platform === 'linux')('the sandbox', () => {
  test('works here, and not as root', async () => {
    expect(await sandboxStatus()).toMatchObject({ ok: true });
    expect(await successes('open("/tmp/scratch", "w").write(str(1 / os.getuid()))')).toBe(1);
  });

  test('ends a loop by its CPU time', async () => {
    const run = await python('import time\nwhile time.process_time() < 5: pass');
    expect(run.ending).toBe('cpu');
  });

  test('allows no second process, and few threads', async () => {
    expect(await successes('os.fork() or os._exit(0)', 20)).toBe(0);
    expect((await node('require("child_process").execSync("true")')).exitCode).toBe(1);
    const start = 'threading.stack_size(1 << 16); threading.Thread(target=time.sleep, args=[30]).start()';
    expect(await successes(start, 200)).toSatisfy((count) => count > 10 && count < 64);
  });

  test.each([
    ['the heap', 'kept.append(bytearray(10 << 20))'],
    ['shared maps', 'kept.append(mmap.mmap(-1, 10 << 20))'],
    ['/tmp', 'open(f"/tmp/{i}", "wb").write(bytes(10 << 20))'],
    ['/dev', 'open(f"/dev/{i}", "wb").write(bytes(10 << 20))'],
    ['files in memory', 'os.write(os.memfd_create("a"), bytes(10 << 20))'],
  ])('caps memory in %s', async (_, statement) => {
    expect(await successes(statement, 30)).toBeLessThan(13);
  });

  test("caps Node's memory outside its heap", async () => {
    const run = await node('for (const all = []; all.length < 50; ) console.log(all.push(Buffer.alloc(10 << 20)))');
    expect(Number(run.stdout.trim().split('\n').at(-1))).toSatisfy((count) => count > 10 && count < 30);
  });

  test('caps output', async () => {
    const run = await python('for i in range(200): print("x" * 100000)');
    expect(run.ending).toBe('output');
    expect(run.stdout.length).toBeLessThan(2 << 20);
  });

  test("hides the host's files and environment", async () => {
    const folder = temporaryFolder();
    chmodSync(folder, 0o777);
    writeFileSync(join(folder, 'planted'), 'secret', { mode: 0o644 });
    vi.stubEnv('TEMPER_PLANTED', 'secret');
    expect(await successes(`open("${folder}/planted").read()`)).toBe(0);
    expect(await successes('os.environ["TEMPER_PLANTED"]')).toBe(0);
    await successes(`os.makedirs("${folder}", exist_ok=True); open("${folder}/written", "w").close()`);
    expect(existsSync(join(folder, 'written'))).toBe(false);
  });

  test('cannot reach a listener on loopback', async () => {
    let connections = 0;
    const server = createServer((socket) => {
      connections++;
      socket.destroy();
    });
    await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
    expect(await successes(`socket.create_connection(("127.0.0.1", ${server.address().port}), 1)`)).toBe(0);
    await new Promise((resolve) => server.close(resolve));
    expect(connections).toBe(0);
  });

  test("tells its own failure from a program's imitation of one", async () => {
    const broken = { ...pythonRuntime('print(1)', limits), folders: [join(temporaryFolder(), 'absent')] };
    await expect(runSandboxed(broken)).rejects.toThrow(SandboxError);
    expect(await python('exit("bwrap: No permissions")')).toMatchObject({ ending: 'exited', exitCode: 1 });
  });
});

test('without a sandbox, the pool gives no verdicts', async () => {
  vi.stubEnv('PATH', temporaryFolder());
  const pool = new VerifierPool({ plugins: [] });
  const cases = [{ response: 'f = lambda: 1', answer: '', prompt: [], row: { test: 'assert f()' } }];
  await expect(pool.verify('python', cases)).rejects.toThrow(/sandbox needs/);
  await pool.close();
});
