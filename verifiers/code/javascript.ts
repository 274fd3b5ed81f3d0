import { nodeRuntime } from '../sandbox/runtimes.ts';
import { javascriptHarness } from './javascript-harness.ts';
import { codeVerifier } from './verifier.ts';

/** A top-level `function f`, `class C` or `const f`, perhaps exported. */
const definition = /^(?:export +(?:default +)?)?(?:(?:async +)?function\b[ *]*|(?:class|const|let|var) +)([\w$]+)/gm;

export const javascript = codeVerifier({
  name: 'javascript',
  tags: ['javascript', 'js', 'node', 'nodejs', 'mjs', 'cjs'],
  runtime: nodeRuntime,
  hello: 'console.log(1)',
  harness: javascriptHarness,
  definition,
  readsInput: /\bstdin\b|readFileSync\(0/,
  preamble: (stub) => stub.slice(0, [...stub.matchAll(definition)].at(-1)?.index),
  completions: (stub, body) => [`${stub}\n${body}`, `${stub}\n${body}\n}`],
  callTest: ({ args, result, mayBeWrapped }) =>
    `await checkCall(${JSON.stringify(args)}, ${JSON.stringify(result)}, ${mayBeWrapped})`,
});
