import { type Logger, type LogLevel, type LogMetadata, makeTelemetryFilterString, Runtime } from '@temporalio/worker';
import pino from 'pino';
import { printable } from '../core/text/printable.ts';
import { withoutSecrets } from '../infra/secrets.ts';

export interface RuntimeOptions {
  /** One of pino's levels. */
  logLevel: string;
  /** HOST:PORT at which to serve Prometheus metrics. */
  metricsAddress?: string;
}

let installed: pino.Logger | undefined;

function temporalLogger(log: pino.Logger): Logger {
  const write = (level: LogLevel, message: string, { error, taskToken: _, ...fields }: LogMetadata = {}): void =>
    log[level.toLowerCase() as Lowercase<LogLevel>]({ ...fields, error: error?.message ?? error }, message);
  const at = (level: LogLevel) => (message: string, fields?: LogMetadata) => write(level, message, fields);
  return { log: write, trace: at('TRACE'), debug: at('DEBUG'), info: at('INFO'), warn: at('WARN'), error: at('ERROR') };
}

/** Sets up Temporal's runtime, once per process, with JSON logs on stderr. Signals are left to the caller. */
export function installRuntime({ logLevel, metricsAddress }: RuntimeOptions): pino.Logger {
  if (installed) return installed;
  installed = pino(
    { level: logLevel, hooks: { streamWrite: (line) => printable(withoutSecrets(line)) } },
    pino.destination({ dest: 2, sync: true }),
  );
  Runtime.install({
    logger: temporalLogger(installed),
    shutdownSignals: [],
    telemetryOptions: {
      logging: { filter: makeTelemetryFilterString({ core: 'WARN', other: 'ERROR' }), forward: {} },
      ...(metricsAddress && { metrics: { prometheus: { bindAddress: metricsAddress } } }),
    },
  });
  return installed;
}
