import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { buffer } from 'node:stream/consumers';

export function refuse(status, code) {
  return ({ response }) => response.writeHead(status).end(`<Error><Code>${code}</Code><Message>m</Message></Error>`);
}

export const pass = async ({ forward, response }) => {
  const { status, headers, body } = await forward();
  response.writeHead(status, headers).end(body);
};

export const loseRequest = ({ response }) => response.destroy();

export const loseReply = async ({ forward, response }) => {
  await forward();
  response.destroy();
};

export const freeze = () => {};

/** Sends half of the reply's body, and then hangs up or goes silent. */
export function breakOff(ending) {
  return async ({ forward, response }) => {
    const { status, headers, body } = await forward();
    response.writeHead(status, headers).write(body.subarray(0, body.length >> 1), () => {
      if (ending === 'hang up') response.destroy();
    });
  };
}

/** Stands between a client and an S3 server. A fault takes over the requests whose "METHOD URL" it matches. */
export async function startFaultyProxy(target) {
  let faults = [];
  const seen = [];
  const server = createServer(async (incoming, response) => {
    const line = `${incoming.method} ${incoming.url}`;
    seen.push(line);
    const fault = faults.find(({ pattern, left }) => left > 0 && pattern.test(line));
    if (fault) fault.left--;
    try {
      const body = await buffer(incoming);
      const forward = async () => {
        const outgoing = request(target + incoming.url, { method: incoming.method, headers: incoming.headers });
        const [reply] = await once(outgoing.end(body), 'response');
        return { status: reply.statusCode, headers: reply.headers, body: await buffer(reply) };
      };
      await (fault?.act ?? pass)({ forward, response });
    } catch {
      response.destroy();
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    count: (pattern) => seen.filter((line) => pattern.test(line)).length,
    inject: (pattern, act, times = 1) => faults.push({ pattern, act, left: times }),
    mend() {
      faults = [];
    },
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}
