import { javascriptBridge } from './javascript-bridge.ts';

const shared = String.raw`
const vm = require('node:vm');
const describeError = (error) => (error instanceof Error ? error.name + ': ' + error.message : String(error)).slice(0, 300);

// Code runs as the body of a function, where the statements of a module are not allowed.
const asScript = (source) => source
  .replace(/^import +(?:\* +as +)?([\w$]+|\{[^}]*\}) +from +(['"][^'"]+['"])/gm,
    (_, names, from) => 'const ' + names.replaceAll(' as ', ': ') + ' = require(' + from + ')')
  .replace(/^export +(?:default +[\w$]+;?$|\{[^}]*\};?|default +)?/gm, '');

const operations = {
  call: (target, args, self) => Reflect.apply(target, self, args),
  construct: (target, args) => new target(...args),
  get: (target, name) => target[name],
  set: (target, name, value) => Reflect.set(target, name, value),
  keys: (target) => Object.keys(target),
  iterate: (target) => target[Symbol.iterator](),
  instance: (target, value) => value instanceof target,
  load: loadSolution,
  lookup,
};

function perform(operation, target, ...args) {
  if (judging && !mayServe(operation, target, ...args)) throw new TypeError('the tests do not share that');
  return operations[operation](target, ...args);
}
`;

const solutionSide = String.raw`
const solution = { exports: {} };
let read;

function loadSolution() {
  const ending = '\n;return function () { return eval(arguments[0]) }';
  const sources = job.variants.flatMap((code) => [job.preamble + '\n;' + code, code]);
  let failure;
  for (const source of sources) {
    let body;
    try {
      body = vm.compileFunction(asScript(source) + ending, ['require', 'module', 'exports']);
    } catch (error) {
      failure ??= error;
      continue;
    }
    read = body(require, solution, solution.exports);
    return;
  }
  throw failure;
}

function lookup(name) {
  if (read('typeof ' + name) !== 'undefined') return read(name);
  if (Object.hasOwn(solution.exports, name)) return solution.exports[name];
  throw new ReferenceError('the solution does not define ' + name);
}

async function solve() {
  for (;;) await serve(...receive().slice(1));
}
`;

const judgeSide = String.raw`
// A solution may call what it was passed, and use the fields and methods of the tests' own classes.
function mayServe(operation, target, name) {
  if (operation !== 'get' && operation !== 'set') return ['call', 'keys', 'iterate'].includes(operation);
  return typeof target === 'object' && typeof name === 'string' && !(name in Object.prototype);
}

const report = (fields) => void fs.writeSync(1, JSON.stringify(fields) + '\n');
const pending = [];
const runLater = (...args) => void pending.push(args.at(-1));

async function checkCall(args, result, mayBeWrapped) {
  const rounded = (_, value) => (typeof value === 'number' ? Number(value.toFixed(6)) : value);
  const got = JSON.parse(JSON.stringify((await ask('lookup', job.entry)(...JSON.parse(args))) ?? null), rounded);
  const wanted = JSON.parse(result, rounded);
  const readings = mayBeWrapped ? [got, [got]] : [got];
  assert(readings.some((each) => require('node:util').isDeepStrictEqual(each, wanted)), 'wrong result');
}

function prepareScope() {
  const runner = Object.assign(runLater, { test: runLater, it: runLater, describe: (...args) => args.at(-1)() });
  const fromSolution = new Proxy({}, { get: (_, name) => ask('lookup', name) });
  const load = (name) => (name === 'node:test' ? runner : name.startsWith('.') ? fromSolution : require(name));
  Object.defineProperty(globalThis, 'assert', { value: require('node:assert'), configurable: true, writable: true });
  Object.assign(globalThis, { require: load, checkCall, test: runner, it: runner, describe: runner.describe });
  Object.defineProperty(process, 'stdout', { value: process.stderr });
  // Node's console.assert only prints.
  console.assert = (condition, message) => assert(condition, message);
  try {
    vm.runInThisContext(job.preamble);
  } catch {
    // The preamble comes from the prompt, which may turn out to be prose and not code.
  }
  // The solution supplies only what nothing else does, so it cannot replace assert, JSON or Math.
  for (const name of new Set([job.setup, ...job.sources].join('\n').match(/[A-Za-z_$][\w$]*/g))) {
    if (name in globalThis && name !== job.entry) continue;
    const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
    Object.defineProperty(globalThis, name, { get: () => ask('lookup', name), set, configurable: true });
  }
}

function compile(source) {
  const callsCheck = /\bcheck\(/g;
  const unchecked = job.entry && /function check\(/.test(source) && source.match(callsCheck).length === 1;
  const body = asScript(job.setup + '\n;' + source) + (unchecked ? '\n;await check(' + job.entry + ')' : '');
  return vm.runInThisContext('(async () => {' + body + '\n})');
}

// A test may leave an assertion in a promise or a timer, so it is over only when nothing is left to run.
const settle = (test) => new Promise((resolve, reject) => {
  for (const event of ['uncaughtException', 'unhandledRejection']) process.removeAllListeners(event).on(event, reject);
  let done = false;
  const idle = () => setImmediate(() => (done ? resolve() : reject(new Error('the test never finished'))));
  process.removeAllListeners('beforeExit').once('beforeExit', idle);
  (async () => {
    await test();
    while (pending.length > 0) await pending.shift()({ assert });
    done = true;
  })().catch(reject);
});

async function judge() {
  let tests;
  try {
    tests = job.sources.map(compile);
  } catch (error) {
    return report({ broken: 'a test does not compile: ' + describeError(error) });
  }
  prepareScope();
  try {
    ask('load');
  } catch (error) {
    return report({ failure: describeError(error) });
  }
  const before = requests;
  for (const [index, test] of tests.entries()) {
    pending.length = 0;
    const failure = await settle(test).catch((error) => 'test ' + (index + 1) + ': ' + describeError(error));
    if (!failure && index === tests.length - 1 && requests === before) {
      return report({ broken: 'the tests never call the solution' });
    }
    report({ failure });
    if (failure && !job.partial) return;
  }
}
`;

/** JavaScript source for either side of a unit test. The job on its stdin says which. */
export const javascriptHarness: string = `${javascriptBridge}${shared}${solutionSide}${judgeSide}
(judging ? judge() : solve()).then(() => exit(0));`;
