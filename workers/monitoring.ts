/** What a worker shows its operator: JSON logs, Prometheus metrics and a health check. */

import { once } from 'node:events';
import { createServer } from 'node:http';
import { type Logger, type LogLevel, type LogMetadata, makeTelemetryFilterString, Runtime } from '@temporalio/worker';
import pino from 'pino';
import { InputError, messageOf } from '../core/errors.ts';
import type { Progress } from '../core/runs/progress.ts';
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
    // On a terminal, writing through the stream lets the live line make way for the log line.
    process.stderr.isTTY ? process.stderr : pino.destination({ dest: 2, sync: true }),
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

const GAUGES = {
  step: 'temper_step',
  reward: 'temper_reward',
  loss: 'temper_loss',
  gradNorm: 'temper_grad_norm',
  tokensPerSecond: 'temper_tokens_per_second',
  secondsLeft: 'temper_seconds_left',
} as const;

/**
 * Publishes progress as Prometheus gauges. The run id is not a label, since its cardinality is unbounded; logs have it.
 */
export function progressGauges(): (progress: Progress) => void {
  const { metricMeter } = Runtime.instance();
  const gauges = Object.entries(GAUGES).map(
    ([key, name]) => [key as keyof typeof GAUGES, metricMeter.createGauge(name, 'float')] as const,
  );
  return (progress) => {
    for (const [key, gauge] of gauges) {
      const value = progress[key];
      // The SDK refuses negative values, which a reward or a policy loss can take.
      if (value !== undefined && value >= 0) gauge.set(value, { stage: progress.stage });
    }
  };
}

/** Serves `/healthz`: 200 while the workers poll, and 503 otherwise. */
export async function serveHealth(host: string, port: number, isHealthy: () => boolean): Promise<() => void> {
  const server = createServer((request, response) => {
    const status = request.url !== '/healthz' ? 404 : isHealthy() ? 200 : 503;
    response.writeHead(status, { 'content-type': 'text/plain' }).end(status === 200 ? 'ok\n' : '');
  });
  await once(server.listen(port, host), 'listening').catch((error) => {
    throw new InputError(`Cannot serve the health check on ${host}:${port}: ${messageOf(error)}`);
  });
  server.unref();
  return () => void server.close();
}
