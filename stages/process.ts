/**
 * The stage process: a worker forks one for each attempt. That keeps heartbeats going during tensor work, frees the
 * GPU on exit, and lets the worker set the loader's environment.
 */
import { messageOf, StopRequest } from '../core/errors.ts';
import type { Progress } from '../core/progress.ts';
import { withScratch } from '../infra/scratch.ts';
import { openStore } from '../infra/store/open-store.ts';
import type { Ended, FromProcess, ProcessSettings, ToProcess, Work } from './messages.ts';

const PROGRESS_EVERY_MS = 200;

const stopper = new AbortController();
let noticeSeconds = 0;
let notify: string[] | undefined;
let last = { at: 0, gist: '' };

function send(message: FromProcess): Promise<void> {
  return new Promise((sent) => process.send!(message, () => sent()));
}

function onProgress(progress: Progress): void {
  const gist = `${progress.doing} ${progress.warnings?.length}`;
  if (gist === last.gist && performance.now() - last.at < PROGRESS_EVERY_MS) return;
  last = { at: performance.now(), gist };
  void send({ type: 'progress', progress });
}

async function perform(work: Work, settings: ProcessSettings, scratch: string): Promise<unknown> {
  const host = { ...settings, store: await openStore(settings.store), scratch };
  if (work.kind === 'stage') {
    return (await import('./run-stage.ts')).runStage(work.job, { ...host, signal: stopper.signal, onProgress });
  }
  const onRecipe = (recipe: { notify: string[] }): void => {
    notify = recipe.notify.filter((name) => settings.webhooks.includes(name));
  };
  return (await import('./plan/open-run.ts')).openRun(work.job, {
    ...host,
    address: settings.privateAddress,
    onRecipe,
  });
}

function failure(thrown: unknown): Ended {
  // Whatever an abort made of the work in hand, the cause is the request to stop.
  const error = stopper.signal.aborted ? stopper.signal.reason : thrown;
  const { name = 'Error', stack } = error instanceof Error ? error : {};
  return { type: 'failed', name, message: messageOf(error), stack, notify };
}

process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
for (const signal of ['SIGTERM', 'SIGINT']) {
  process.on(signal, () => stopper.abort(new StopRequest(Date.now() + noticeSeconds * 1000)));
}
process.on('message', async (message: ToProcess) => {
  if (message.type === 'stop') return stopper.abort(new StopRequest(message.deadline));
  noticeSeconds = message.settings.noticeSeconds;
  const work = withScratch((scratch) => perform(message.work, message.settings, scratch));
  await send(await work.then((value): Ended => ({ type: 'done', value }), failure));
  process.exit(0);
});
if (!process.connected) process.exit(1);
