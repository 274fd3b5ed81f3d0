/**
 * JavaScript source for the calls between the two sandboxes of a unit test (see unit.ts), as lines of JSON on
 * descriptor 3. Plain values are copied. A function or an instance of a class stays in its process, and the other side
 * gets a proxy for it. A proxy cannot be coerced, so it never equals an expected value. In a message, `mine` tags an
 * object of the sender's, and `yours` one of the receiver's.
 */
export const javascriptBridge: string = String.raw`
const fs = require('node:fs');
const job = JSON.parse(fs.readFileSync(0, 'utf8'));
const judging = job.role === 'judge';
const exit = process.exit.bind(process);
const held = [];
const proxies = new Map();
const keys = new WeakMap();
const errors = { Error, TypeError, RangeError, SyntaxError, ReferenceError };
let requests = 0;

function proxyOf(key, callable) {
  if (proxies.has(key)) return proxies.get(key);
  const proxy = new Proxy(callable ? function () {}.bind() : new (class Remote {})(), {
    apply: (_, self, args) => ask('call', proxy, args, keys.has(self) ? self : undefined),
    construct: (_, args) => ask('construct', proxy, args),
    set: (_, name, value) => ask('set', proxy, name, value),
    get(_, name) {
      if (name === Symbol.toPrimitive) return () => '[remote object]';
      if (name === Symbol.iterator) return () => ask('iterate', proxy);
      if (name === Symbol.hasInstance) return (value) => keys.has(value) && ask('instance', proxy, value);
      return typeof name === 'symbol' || name === 'then' ? undefined : ask('get', proxy, name);
    },
    ownKeys: () => (callable ? [] : ask('keys', proxy)),
    getOwnPropertyDescriptor: (target, name) =>
      callable ? Reflect.getOwnPropertyDescriptor(target, name) : { enumerable: true, configurable: true },
  });
  proxies.set(key, proxy);
  keys.set(proxy, key);
  return proxy;
}

const isPlain = (value) =>
  typeof value === 'object' && value !== null && !keys.has(value) &&
  (Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value)));

function encode(value) {
  if (value === null || typeof value === 'string' || typeof value === 'boolean') return value;
  if (typeof value === 'number') return Object.is(value, -0) ? ['number', '-0'] : Number.isFinite(value) ? value : ['number', String(value)];
  if (typeof value === 'bigint') return ['bigint', String(value)];
  if (value === undefined || typeof value === 'symbol') return ['undefined'];
  if (keys.has(value)) return ['yours', keys.get(value)];
  if (Array.isArray(value)) return ['array', Array.from(value, encode)];
  if (value instanceof Map) return ['map', encode([...value])];
  if (value instanceof Set) return ['set', encode([...value])];
  if (value instanceof Date) return ['date', encode(value.getTime())];
  if (value instanceof Error) return ['error', [String(value.name), String(value.message)]];
  // Only an object without methods is copied. One with methods is proxied, so that they act on its real state.
  if (isPlain(value) && !Object.values(value).some((item) => typeof item === 'function')) {
    return ['object', encode(Object.entries(value))];
  }
  if (!held.includes(value)) held.push(value);
  return [typeof value === 'function' ? 'function' : 'mine', held.indexOf(value)];
}

const decoders = new Map(Object.entries({
  number: Number,
  bigint: BigInt,
  undefined: () => undefined,
  array: (items) => items.map(decode),
  map: (entries) => new Map(decode(entries)),
  set: (items) => new Set(decode(items)),
  date: (time) => new Date(decode(time)),
  error: ([name, message]) =>
    Object.hasOwn(errors, name) ? new errors[name](message) : Object.assign(new Error(message), { name: String(name) }),
  object: (entries) => Object.fromEntries(decode(entries).map(([key, item]) => {
    // A method such as valueOf or toString would let the copy choose what it compares equal to.
    if (typeof item === 'function') throw new Error('a bad message');
    return [key, item];
  })),
  yours: (key) => held[Number(key)],
  mine: (key) => proxyOf(key, false),
  function: (key) => proxyOf(key, true),
}));
const decode = (data) => (typeof data === 'object' && data !== null ? decoders.get(data[0])(data[1]) : data);

function send(...message) {
  const bytes = Buffer.from(JSON.stringify(message) + '\n');
  try {
    for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(3, bytes, sent);
  } catch {
    exit(0);
  }
}

// If the other side has gone, exit at once. An exception might be caught by a test, which would then pass.
function receive() {
  try {
    const chunks = [];
    do {
      const chunk = Buffer.allocUnsafe(65536);
      const length = fs.readSync(3, chunk);
      if (length === 0) exit(0);
      chunks.push(chunk.subarray(0, length));
    } while (chunks.at(-1).at(-1) !== 10);
    const [kind, ...parts] = JSON.parse(Buffer.concat(chunks));
    return [kind, ...parts.map(decode)];
  } catch {
    exit(0);
  }
}

function serve(operation, target, args, ...rest) {
  const mutable = () => encode(operation === 'call' ? args.filter(isPlain) : []);
  const before = JSON.stringify(mutable());
  const reply = (kind) => (value) => {
    const after = mutable();
    send(kind, encode(value), JSON.stringify(after) === before ? null : after);
  };
  try {
    const result = perform(operation, target, args, ...rest);
    return result instanceof Promise ? result.then(reply('resolve'), reply('reject')) : reply('return')(result);
  } catch (error) {
    return reply('throw')(error);
  }
}

function ask(operation, ...args) {
  requests++;
  send('ask', operation, ...args.map(encode));
  for (;;) {
    const [kind, ...parts] = receive();
    if (kind === 'ask') {
      serve(...parts);
      continue;
    }
    const [value, changed] = parts;
    if (changed && operation === 'call') args[1].filter(isPlain).forEach((mine, index) => {
      if (Array.isArray(mine)) mine.length = 0;
      for (const key of Object.keys(mine)) delete mine[key];
      for (const [key, item] of Object.entries(changed[index])) if (key !== '__proto__') mine[key] = item;
    });
    if (kind === 'throw') throw value;
    return kind === 'return' ? value : kind === 'resolve' ? Promise.resolve(value) : Promise.reject(value);
  }
}
`;
