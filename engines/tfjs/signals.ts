import { constants } from 'node:os';
import koffi from 'koffi';

const SIG_BLOCK = process.platform === 'linux' ? 0 : 1;
const SIGSET_BYTES = 128;
/** Not blocked: a fault must reach the thread that caused it, and a profiler's signal targets one thread. */
const UNBLOCKED_SIGNALS = /^SIG(SEGV|BUS|FPE|ILL|TRAP|SYS|ABRT|IOT|PROF)$/;

/**
 * oneDNN's matrix kernels point the stack at the start of a heap buffer while they run. A signal handled on that thread
 * would write its frame over whatever lies before the buffer, so a SIGTERM could crash a stage or corrupt its weights.
 * This blocks signals on this thread, and so on the threads that TensorFlow starts from it. Node's other threads
 * receive them instead, and `process.on` handlers still run.
 */
export function keepSignalsOffThisThread(): void {
  const libc = koffi.load(null);
  const addSignal = libc.func('int sigaddset(void *set, int signal)');
  const setMask = libc.func('int pthread_sigmask(int how, const void *set, void *old)');
  const set = Buffer.alloc(SIGSET_BYTES);
  for (const [name, number] of Object.entries(constants.signals))
    if (!UNBLOCKED_SIGNALS.test(name)) addSignal(set, number);
  if (setMask(SIG_BLOCK, set, null) !== 0) throw new Error('Signals could not be blocked for the engine.');
}
