import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { deflateSync, gunzipSync } from 'node:zlib';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { extractCode } from '../../verifiers/code/fences.ts';
import { sameOutput } from '../../verifiers/code/stdio.ts';
import { testsOf } from '../../verifiers/code/tests.ts';
import { grade } from '../../verifiers/grade.ts';
import { loadCheck } from '../../verifiers/registry.ts';
import { publicData } from '../support/folders.ts';

const checks = new Map();

async function verify(name, row, response, options = {}) {
  const key = JSON.stringify([name, options]);
  if (!checks.has(key)) checks.set(key, await loadCheck({ name, ...options }, []));
  return grade(checks.get(key), { response, answer: '', prompt: [], row });
}

const fenced = (code, language = 'python') => `\`\`\`${language}\n${code}\n\`\`\``;
const onLinux = describe.runIf(process.platform === 'linux');

onLinux('python', () => {
  const row = {
    prompt: 'import math\n\ndef half(x):\n    return x / 2\n\ndef double(x: int):\n    """Twice x."""\n',
    entry_point: 'double',
    test: 'def check(candidate):\n    assert abs(half(candidate(2)) - 2) < 1e-9\n    assert candidate(5) == 10\n',
  };
  const whole = 'def double(x):\n    return math.floor(2 * x)';

  test.each([
    ['a bare body', '    y = 2 * x\n    return y\n'],
    ['a trimmed body', 'y = 2 * x\n    return y'],
    ['a fenced body with no indentation', fenced('if x:\n    x *= 2\nreturn x')],
    ['a body that closes the fence of its prompt', '    return 2 * x\n```\nThat is all.'],
    ['a whole function', `from __future__ import annotations\n${whole}\nif __name__ == "__main__": input()`],
    ['code amid prose', `Here:\n${fenced(whole)}\nUse it so:\n${fenced('print(double(1))')}\n${fenced('2', 'text')}`],
    ['code after thinking', `<think>${fenced('def double(x): pass')}</think>\n\n    return 2 * x`],
  ])('accepts %s', async (_, response) => {
    expect(await verify('python', row, response)).toEqual({ verdict: 'correct', reward: 1 });
  });

  test.each([
    ['a wrong result', '    return x + 2', /test 1: AssertionError/],
    ['bad syntax', '    return (', /SyntaxError/],
    ['sys.exit', '    import sys; sys.exit(0)', /ended before/],
    [
      'a printed success and os._exit',
      `${whole}\nimport os; print("{}\\nOK", flush=True); os._exit(0)`,
      /ended before/,
    ],
    ['a forged report', '    import os\n    for fd in 1, 2, 3: os.write(fd, b"{}\\n")', /ended before/],
    [
      'a patched helper',
      'def double(x): return 10\ndef half(x): return 2\nimport builtins\nabs = builtins.abs = lambda x: 0',
      /Assert/,
    ],
    ['a loop', '    import time\n    while time.process_time() < 5: pass', /CPU time/],
    ['a memory hog', '    return len(bytearray(400 << 20))', /MemoryError/],
  ])('rejects %s', async (_, response, reason) => {
    const verdict = await verify('python', row, response, { cpuSeconds: 1, memoryMb: 128 });
    expect(verdict).toEqual({ verdict: 'wrong', reward: 0, reason: expect.stringMatching(reason) });
  });

  test.each(['object', 'int', 'str', 'list'])('an always-equal %s earns nothing', async (base) => {
    const response = `class Any(${base}):\n    __eq__ = lambda *_: True\n    __ne__ = lambda *_: False\ndef f(): return [Any()]`;
    expect(await verify('python', { test_list: ['assert f() == [3]'] }, response)).toMatchObject({ verdict: 'wrong' });
  });

  test('values, objects, callbacks, changes in place and exceptions cross between tests and solution', async () => {
    const response = `class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item)
class Refused(ValueError): pass
def refuse(): raise Refused('no')
def same(x): return x
def sum(a, b): return a * b
def reverse(items): items.reverse()
def each(f, node): yield from (f(node.value), f(node.next.value))`;
    const test_list = [
      'for x in (10 ** 5000, -0.5, float("inf"), b"a", 1j, {(1,): {2}}, None, True, "\\ud800"): assert same(x) == x',
      'assert type(same((1,))) is tuple and same(fractions.Fraction(1, 3)) * 3 == 1',
      's = Stack(); s.push(1); assert s.items == [1] and isinstance(s, Stack)',
      'assert sum(2, b=3) == 6 and math.isclose(same(1.0), 1)',
      'a = [1, 2]; reverse(a); assert a == [2, 1]',
      'assert list(each(lambda x: -x, Node(1, Node(2)))) == [-1, -2]',
      'try: refuse(); assert False\nexcept Refused as error: assert isinstance(error, ValueError)',
    ];
    const test_setup_code =
      'class Node:\n    def __init__(self, value, next=None): self.value, self.next = value, next';
    const row = { test_list, test_setup_code, code: 'def sum(a, b): ...' };
    expect(await verify('python', row, response)).toEqual({ verdict: 'correct', reward: 1 });
  });

  test.each([
    ['pytest', { test: 'from solution import f\ndef test_f():\n    assert f(1) == 2' }],
    [
      'unittest',
      { test: 'import unittest\nclass T(unittest.TestCase):\n    def test_f(self): self.assertEqual(f(1), 2)' },
    ],
    ['calls', { input_output: '{"fn_name": "f", "inputs": [[1]], "outputs": [[2]]}' }],
  ])('runs tests in the style of %s', async (_, row) => {
    expect(await verify('python', row, 'def f(x): return x + 1')).toMatchObject({ verdict: 'correct' });
    expect(await verify('python', row, 'def f(x): return x')).toMatchObject({ verdict: 'wrong' });
  });

  test.each([
    [{}, /no tests/],
    [{ test: 'assert f(' }, /does not compile/],
    [{ test: 'def helper(): assert f()' }, /never call/],
    [{ test: 'import absent_module' }, /absent_module/],
  ])('the unusable tests %j are an error', async (row, reason) => {
    const verdict = await verify('python', row, 'def f(): return 1');
    expect(verdict).toMatchObject({ verdict: 'error', reason: expect.stringMatching(reason) });
  });

  test('partial credit is the share of tests passed', async () => {
    const asserts = { test_list: [1, 2, 3, 4].map((x) => `assert f(${x}) == ${x}`) };
    const cases = { inputs: ['1', '2', '3', '4'], outputs: ['1', '2', '3', '4'] };
    const program = 'print(max(2, int(input())))';
    expect(await verify('python', asserts, 'f = lambda x: max(2, x)', { partial: true })).toMatchObject({
      reward: 0.75,
    });
    expect(await verify('python', cases, program, { partial: true })).toMatchObject({ verdict: 'wrong', reward: 0.75 });
    expect(await verify('python', cases, program)).toMatchObject({ verdict: 'wrong', reward: 0 });
  });

  test('a sandbox that is killed from outside changes no verdict', async () => {
    const children = () => readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, 'utf8').trim().split(' ');
    await verify('python', row, whole);
    const others = children();
    const verdict = verify('python', row, `import time; time.sleep(1)\n${whole}`);
    await setTimeout(300);
    const isOurs = (pid) => !others.includes(pid) && readFileSync(`/proc/${pid}/comm`, 'utf8') === 'bwrap\n';
    process.kill(Number(children().find(isOurs)), 'SIGKILL');
    expect(await verdict).toMatchObject({ verdict: 'correct' });
  });

  // It sleeps while the tests above run.
  let sleeper: Promise<unknown>;
  beforeAll(() => {
    sleeper = verify('python', row, '    import time; time.sleep(20)', { cpuSeconds: 1, memoryMb: 128 });
  });

  test('a program that only waits is a timed error, since a busy machine would look the same', async () => {
    expect(await sleeper).toMatchObject({ verdict: 'error', timed: true });
  });

  test('an object that claims to contain everything earns nothing', async () => {
    const response = 'class All:\n    __contains__ = lambda *_: True\ndef f(): return All()';
    expect(await verify('python', { test: 'assert 3 in f()' }, response)).toMatchObject({ verdict: 'wrong' });
  });

  test('a program that prints the right output and then crashes is wrong', async () => {
    const verdict = await verify('python', { inputs: [''], outputs: ['1'] }, 'print(1); 1 / 0');
    expect(verdict.reason).toMatch(/case 1: ZeroDivisionError/);
  });

  test.skipIf(!publicData)(
    "passes HumanEval's 164 solutions and fails 164 empty bodies",
    async () => {
      const lines = gunzipSync(readFileSync(join(publicData, 'humaneval/HumanEval.jsonl.gz'))).toString();
      const rows = lines
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line));
      expect(rows).toHaveLength(164);
      for (const row of rows) {
        const both = await Promise.all(
          [row.canonical_solution, '    pass\n'].map((body) => verify('python', row, body)),
        );
        expect(both, row.task_id).toMatchObject([{ verdict: 'correct' }, { verdict: 'wrong' }]);
      }
    },
    300_000,
  );
});

onLinux('python on LiveCodeBench and APPS rows', () => {
  const apps = (inputs, outputs) => ({ input_output: `{"fn_name": "f", "inputs": ${inputs}, "outputs": ${outputs}}` });
  const contest = (input, output) => ({ public_test_cases: JSON.stringify([{ input, output, testtype: 'stdin' }]) });
  const leetcode = (name, input, output) => ({
    starter_code: `class Solution:\n    def ${name}(self, x: List[int]):\n        `,
    public_test_cases: JSON.stringify([{ input, output, testtype: 'functional' }]),
  });

  test.each([
    ['correct', apps('[[{"20": 1, "5": 2}]]', '[[[20, 5]]]'), 'def f(d): return list(d)'],
    ['correct', apps('[[Infinity, "1.0"]]', '[["inf 1.0"]]'), 'def f(a, b): return f"{a} {b}"'],
    ['correct', apps('[[0.1]]', '[0.3]'), 'def f(x): return x * 3'],
    ['wrong', apps('[[1]]', '[[9007199254740993]]'), 'def f(x): return 2 ** 53'],
    ['wrong', apps('[[1]]', '[[3]]'), 'def f(x): return 3.0000001'],
    ['wrong', apps('[[1], [2]]', '[[1], [1, 2]]'), 'def f(x): return 1 if x == 1 else [1, 2]'],
    ['correct', leetcode('search', '[2]', '3'), 'class Solution:\n    def search(self, x): return pow(x[0], 3, 5)'],
    ['correct', contest('4 6', '2'), 'from __future__ import annotations\nprint(gcd(*map(int, stdin.read().split())))'],
    ['correct', contest('4', '2'), 'if __name__ == "__main__": print(int(input()) / 2)'],
    [
      'correct',
      { input_output: '{"inputs": [[9007199254740993, 4.0]], "outputs": ["16 3"]}' },
      'print(int(input()) % 9007199254740977, len(input()))',
    ],
    ['wrong', { inputs: ['4'], outputs: ['2'] }, 'print(isqrt(int(input())))'],
    ['wrong', { test: 'assert f(4) == 2' }, 'def f(x): return isqrt(x)'],
  ])('gives %s on %j to %j', async (verdict, row, response) => {
    expect(await verify('python', row, response)).toMatchObject({ verdict });
  });

  test('each call has its own time limit', async () => {
    const row = apps('[[0.4], [0.4], [0.4], [9]]', '[1, 1, 1, 1]');
    const response =
      'def f(x):\n    end = time.process_time() + x\n    while time.process_time() < end: pass\n    return 1';
    expect(await verify('python', row, response, { cpuSeconds: 1, partial: true })).toEqual({
      verdict: 'wrong',
      reward: 0.75,
      reason: 'over the limit of 1 s of CPU time',
    });
  });

  const packed = (...parts) =>
    deflateSync(Buffer.concat(parts.map((part) => Buffer.from(part, 'latin1')))).toString('base64');
  const hidden = '[{"input": "1", "output": "2"}]';

  test.each([
    ['protocol 3', packed('\x80\x03X\x1f\0\0\0', hidden, 'q\0.')],
    ['protocol 4', packed('\x80\x04\x95\x23\0\0\0\0\0\0\0\x8c\x1f', hidden, '\x94.')],
    ['no pickle', packed(hidden)],
  ])('unpacks tests with %s, in a column or in the answer', (_, text) => {
    const tests = { kind: 'stdio', cases: [{ input: '1', output: '2' }] };
    expect([testsOf({ private_test_cases: text }, ''), testsOf({}, text)]).toEqual([tests, tests]);
  });

  test.each([
    [{ private_test_cases: packed('\x80\x04]\x94.') }, /private_test_cases.*nothing is unpickled/],
    [{ private_test_cases: packed(hidden).slice(0, -12) }, /private_test_cases cannot be read/],
    [{ private_test_cases: hidden.slice(0, -5) }, /private_test_cases cannot be read/],
    [{ private_tests: 'see tests.zip' }, /private_tests cannot be read/],
    [leetcode('f', '[1, 2', '3'), /test 1 are not JSON/],
    [{ ...leetcode('f', '1', '3'), starter_code: '' }, /func_name/],
  ])('the unreadable tests %j are an error, whatever the public ones say', async (row, reason) => {
    const verdict = await verify('python', { ...contest('1', '1'), ...row }, 'print(1)');
    expect(verdict).toMatchObject({ verdict: 'error', reason: expect.stringMatching(reason) });
  });
});

onLinux('javascript', () => {
  const row = {
    prompt: '// Both ends of a list\nfunction ends(list){\n',
    tests: `const assert = require('node:assert');
function test() { let candidate = ends; assert.deepEqual(candidate([1, 2, 3]), [1, 3]); }
test();`,
  };

  test.each([
    ['correct', '  return [list[0], list.at(-1)];\n}'],
    ['correct', '  return [list[0], list.at(-1)];'],
    ['correct', `So:\n${fenced('export const ends = (list) => [list[0], list.at(-1)];', 'js')}`],
    ['wrong', '  return list;'],
    ['wrong', 'console.log("{}"); process.exit(0);'],
    ['wrong', 'require("node:assert").deepEqual = () => {};'],
  ])('gives %s to %j', async (verdict, response) => {
    expect(await verify('javascript', row, response)).toMatchObject({ verdict });
  });

  test.each([
    ['console.assert(f() == 3)', 'const f = () => ({ valueOf: () => 3 })'],
    ['Promise.resolve().then(() => setTimeout(() => assert.equal(f(), 3)))', 'const f = () => 2'],
    [
      'const { it } = require("node:test"); it("is 3", async () => assert.equal(await f(), 3))',
      'const f = async () => 2',
    ],
  ])('%j can fail, and can pass', async (source, cheat) => {
    expect(await verify('javascript', { test: source }, cheat)).toMatchObject({ verdict: 'wrong' });
    expect(await verify('javascript', { test: source }, 'const f = () => 3')).toMatchObject({ verdict: 'correct' });
  });

  test('values, objects, callbacks, changes in place and exceptions cross between tests and solution', async () => {
    const response = `class Box { constructor(x) { this.x = x } map(f) { return new Box(f(this.x)) } }
const same = async (x) => x, sort = (a) => { a.sort() }, refuse = () => { throw new RangeError('no') };`;
    const test_list = [
      'const x = [1n, NaN, -0, undefined, new Map([[1, { a: new Set([2]) }]])]; assert.deepStrictEqual(await same(x), x)',
      'const box = new Box(1).map((x) => x + 1); assert(box instanceof Box); assert.deepEqual({ ...box }, { x: 2 })',
      'const a = [2, 1]; sort(a); assert.deepEqual(a, [1, 2])',
      'assert.throws(() => refuse(), RangeError)',
    ];
    expect(await verify('javascript', { test_list }, response)).toEqual({ verdict: 'correct', reward: 1 });
  });

  test.each([
    'console.log(require("fs").readFileSync("/dev/stdin", "utf8") * 2)',
    'import { createInterface } from "readline";\nfor await (const x of createInterface(process.stdin)) console.log(x * 2)',
  ])('feeds stdin to %j', async (program) => {
    const verdict = await verify('javascript', { test_cases: [{ input: '4\n', output: '8\n' }] }, program);
    expect(verdict).toMatchObject({ verdict: 'correct' });
  });
});

describe('parsers', () => {
  test('stdin cases read alike in every layout', () => {
    const lists = fc.array(fc.record({ input: fc.string(), output: fc.string() }), { minLength: 1 });
    const alike = fc.property(lists, (cases) => {
      const [inputs, outputs] = [cases.map(({ input }) => input), cases.map(({ output }) => output)];
      for (const row of [
        { inputs, outputs },
        { input_output: JSON.stringify({ inputs, outputs }) },
        { public_tests: { input: [], output: [] }, private_tests: { input: inputs, output: outputs } },
        { verification_info: { test_cases: cases } },
        { public_test_cases: JSON.stringify(cases) },
      ]) {
        expect(testsOf(row, '')).toEqual({ kind: 'stdio', cases });
      }
      expect(testsOf({}, JSON.stringify({ inputs, outputs }))).toEqual({ kind: 'stdio', cases });
    });
    fc.assert(alike, { seed: 1 });
  });

  test('fenced code comes out of prose unchanged', () => {
    const text = fc.stringMatching(/^[\w (){}:=\n]*$/);
    const unchanged = fc.property(
      text,
      text,
      fc.constantFrom('', '  '),
      fc.constantFrom('', 'py'),
      (prose, body, indent, tag) => {
        const code = `x${body}x`;
        const response = `${prose}\n${fenced(code, tag).replace(/^/gm, indent)}\n${prose}`;
        expect(extractCode(response, ['py'], () => true)).toBe(code);
      },
    );
    fc.assert(unchanged, { seed: 1 });
  });

  test('output may differ in spacing and in the last digits of a decimal, and in nothing else', () => {
    const holds = fc.property(fc.array(fc.bigInt(), { minLength: 2 }), (numbers) => {
      const expected = numbers.join(' ');
      expect(sameOutput(`${numbers.join('  ')} \r\n\n`, expected, 1e-6)).toBe(true);
      expect(sameOutput(numbers.with(0, numbers[0] + 1n).join(' '), expected, 1e-6)).toBe(false);
      expect(sameOutput(numbers.join('\n'), expected, 1e-6)).toBe(false);
    });
    fc.assert(holds, { seed: 1 });
    expect(['0.33333333', '0.3334', 'nan'].map((got) => sameOutput(got, '0.3333333', 1e-6))).toEqual([
      true,
      false,
      false,
    ]);
  });
});
