import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createSecureServer } from 'node:http2';
import { join } from 'node:path';

function certificates(folder) {
  const make = (name, ...more) => {
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', `${name}.key`];
    const args = ['req', '-x509', ...key, '-out', `${name}.pem`, '-subj', `/CN=${name}`, '-days', '2', ...more];
    execFileSync('openssl', args, { cwd: folder, stdio: 'pipe' });
  };
  const signed = ['-CA', 'ca.pem', '-CAkey', 'ca.key', '-addext', 'basicConstraints=CA:FALSE'];
  make('ca');
  make('server', ...signed, '-addext', 'subjectAltName=DNS:temporal.test');
  make('client', ...signed);
}

/**
 * A proxy that makes a development server act as a managed cluster: it requires TLS, a client certificate and an API key.
 * `env` holds the standard variables that get a client through.
 */
export async function tlsFront(folder, target, apiKey) {
  certificates(folder);
  const read = (name) => readFileSync(join(folder, name));
  const upstream = connect(`http://${target}`).on('error', () => {});
  const server = createSecureServer({
    key: read('server.key'),
    cert: read('server.pem'),
    ca: read('ca.pem'),
    requestCert: true,
  });
  server.on('stream', (stream, headers) => {
    stream.on('error', () => {});
    if (headers.authorization !== `Bearer ${apiKey}`) {
      const refusal = { 'content-type': 'application/grpc', 'grpc-status': 16, 'grpc-message': 'wrong API key' };
      return stream.respond(refusal, { endStream: true });
    }
    const call = upstream.request({ ...headers, ':scheme': 'http' }).on('error', () => stream.close());
    const trailers = {};
    stream.pipe(call);
    stream.on('close', () => call.close(8));
    stream.on('wantTrailers', () => stream.sendTrailers(trailers));
    call.on('trailers', (received) => Object.assign(trailers, received));
    call.on('response', (received) => {
      if (stream.destroyed) return;
      const isWhole = 'grpc-status' in received;
      stream.respond(received, { endStream: isWhole, waitForTrailers: !isWhole });
      if (!isWhole) call.pipe(stream);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const env = {
    TEMPORAL_ADDRESS: `127.0.0.1:${server.address().port}`,
    TEMPORAL_API_KEY: apiKey,
    TEMPORAL_TLS_SERVER_NAME: 'temporal.test',
    TEMPORAL_TLS_SERVER_CA_CERT_PATH: join(folder, 'ca.pem'),
    TEMPORAL_TLS_CLIENT_CERT_PATH: join(folder, 'client.pem'),
    TEMPORAL_TLS_CLIENT_KEY_PATH: join(folder, 'client.key'),
  };
  const close = () => {
    upstream.destroy();
    server.close();
  };
  return { env, close };
}
