import { once } from 'node:events';
import { createServer } from 'node:http';
import { InputError, messageOf } from '../core/errors.ts';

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
