import { messageOf } from '../../core/errors.ts';
import { SandboxError } from './host.ts';
import { nodeRuntime, pythonRuntime, type Runtime } from './runtimes.ts';
import { type Limits, runSandboxed } from './sandbox.ts';

const probeLimits: Limits = { cpuSeconds: 10, memoryMb: 1024, outputMb: 1 };
const advice =
  "bubblewrap needs user namespaces: in a container, use the seccomp and AppArmor profiles in Temper's " +
  'infra/deploy/sandbox; on Ubuntu 24.04, give bwrap an AppArmor profile that allows userns.';

/** Returns what a harmless program prints. Where even that fails, every solution would look wrong, so it throws. */
export async function probe(runtime: Runtime, source: string, limits = probeLimits): Promise<string> {
  const run = await runSandboxed(runtime(source, limits)).catch((error) => {
    throw /namespace|uid map|not permitted/i.test(messageOf(error))
      ? new SandboxError(`${messageOf(error)}\n${advice}`)
      : error;
  });
  if (run.ending === 'exited' && run.exitCode === 0 && run.stdout) return run.stdout.trim();
  const cause = run.stderr.trim().slice(-500) || `${run.ending}, code ${run.exitCode}`;
  throw new SandboxError(`The sandbox cannot run a harmless program in ${limits.memoryMb} MB: ${cause}`);
}

/** Whether the `python`, `javascript` and `sql` verifiers can run here. */
export async function sandboxStatus(): Promise<{ ok: boolean; detail: string }> {
  try {
    const node = await probe(nodeRuntime, 'console.log(process.versions.node)');
    const python = await probe(pythonRuntime, 'import sys; print(sys.version.split()[0])');
    return { ok: true, detail: `bubblewrap, with Python ${python} and Node ${node}` };
  } catch (error) {
    return { ok: false, detail: messageOf(error) };
  }
}
