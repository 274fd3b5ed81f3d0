/** The commands that steer a running run: pause, resume, cancel, approve, reject and the rest. */
import type { Command } from 'commander';
import type { Run } from '../../client/run.ts';
import { jsonOption, nonNegative, storeOption, type TemporalFlags, withTemporalOptions } from '../options.ts';

type Flags = TemporalFlags & { store: string; json?: boolean };

/** A run on a private server (`temper run`, `temper dev`) left that server's address in the store. */
async function privateServerOf(id: string, location: string): Promise<{ address: string; private: true } | undefined> {
  const [{ openStore }, { findRun }, { isLoopback }] = await Promise.all([
    import('../../store/open-store.ts'),
    import('../../store/log/run-log.ts'),
    import('../../infra/temporal/connection.ts'),
  ]);
  const address = (await findRun(await openStore(location), id))?.opens.at(-1)?.address;
  return address !== undefined && isLoopback(address) ? { address, private: true } : undefined;
}

async function send(id: string, flags: Flags, control: (run: Run) => Promise<string>): Promise<void> {
  const [{ connect }, { InputError }] = await Promise.all([
    import('../../client/temper.ts'),
    import('../../core/errors.ts'),
  ]);
  const privateServer = flags.address === undefined ? await privateServerOf(id, flags.store) : undefined;
  const temper = await connect({ ...flags, ...privateServer }).catch((error) => {
    throw privateServer
      ? new InputError(
          `The run ${id} is not running: its local server has stopped. Continue it with: temper retry ${id}`,
        )
      : error;
  });
  const answer = await control(temper.run(id));
  console.log(flags.json ? JSON.stringify({ id, answer }) : answer);
}

export function register(program: Command): void {
  const command = (name: string, description: string): Command =>
    withTemporalOptions(program.command(name).description(description).argument('<id>'))
      .addOption(storeOption())
      .addOption(jsonOption());
  const withoutArguments = {
    pause: 'stop a run where it is, and free its worker',
    resume: 'go on after a pause',
    cancel: 'end a run; retry can continue it',
    approve: 'let a waiting promotion move its alias',
  } as const;
  for (const [name, description] of Object.entries(withoutArguments)) {
    command(name, description).action((id, flags) =>
      send(id, flags, (run) => run[name as keyof typeof withoutArguments]()),
    );
  }
  command('reject', 'refuse a waiting promotion')
    .option('--reason <text>')
    .action((id, flags) => send(id, flags, (run) => run.reject(flags.reason)));
  const stage = ['--stage <name>', 'which, if several are training'] as const;
  command('finish-stage', 'end the training stage now, and go on to the next')
    .option(...stage)
    .action((id, flags) => send(id, flags, (run) => run.finishStage(flags.stage)));
  command('set-learning-rate', "change the training stage's peak learning rate, from its next step")
    .argument('<rate>', 'such as 1e-5', nonNegative)
    .option(...stage)
    .action((id, rate, flags) => send(id, flags, (run) => run.setLearningRate(rate, flags.stage)));
}
