import { pythonBridge } from './python-bridge.ts';

/**
 * Python source. LeetCode and the graders of LiveCodeBench and APPS import the usual modules for a solution, so models
 * leave those imports out. The names are added to `__builtins__`, where they shadow neither the built-in `pow` nor a
 * solution's own `search`.
 */
const impliedImports: string = String.raw`
def imply_imports(scope, source):
    import builtins, importlib, re, sys
    starred = ('typing string re datetime collections heapq bisect copy math random statistics itertools functools '
               'operator io sys json').split()
    names = {}
    for name in starred: exec('from %s import *' % name, names)
    for name in starred + ['time', 'fractions']: names[name] = importlib.import_module(name)
    # NumPy is slow to load, and the sandbox's Python may lack it.
    if re.search(r'\bnp\.', source):
        try:
            names['np'] = importlib.import_module('numpy')
        except ImportError:
            pass
    scope['__builtins__'] = {**names, **vars(builtins)}
    sys.setrecursionlimit(50000)
    if hasattr(sys, 'set_int_max_str_digits'): sys.set_int_max_str_digits(0)
`;

/**
 * Wraps a whole program so that it runs with those imports. They cannot simply be prepended, since `from __future__`
 * must come first.
 */
export function withImpliedImports(program: string): string {
  // A JSON string is a Python string too.
  const source = JSON.stringify(program);
  return `${impliedImports}
def run(source):
    import sys, types
    main = types.ModuleType('__main__')
    main.__file__ = __file__
    sys.modules['__main__'] = main
    imply_imports(vars(main), source)
    exec(compile(source, 'solution.py', 'exec'), vars(main))

run(${source})
`;
}

const shared = String.raw`
import ast, math, operator, random, signal, types

sys.setrecursionlimit(10000)
if hasattr(sys, 'set_int_max_str_digits'): sys.set_int_max_str_digits(0)
random.seed(0)
module = sys.modules['solution'] = types.ModuleType('solution')
scope = {'__name__': 'tests'} if judging else vars(module)


def run_preamble():
    stub = job['preamble']
    for source in (stub, stub.rstrip() + '\n' + ' ' * 16 + 'pass'):
        try:
            return exec(source, scope)
        except Exception:
            pass


def perform(operation, target, *args):
    if judging and not may_serve(operation, target, *args): raise AttributeError('the tests do not share that')
    if operation == 'call': return target(*args[0], **args[1])
    if operation == 'load': return load_solution()
    if operation == 'lookup': return lookup(target)
    if operation == 'eq': return bool(target == args[0]) and not any(each == object() for each in (target, *args))
    if operation == 'deepcopy': return __import__('copy').deepcopy(target)
    return (getattr(builtins, operation, None) or getattr(operator, operation))(target, *args)
`;

const solutionSide = `
def load_solution():
    if job['impliesImports']: imply_imports(scope, ''.join(job['variants']))
    # Signatures in prompts use List, Optional and the like without importing them.
    exec('from typing import *', scope)
    run_preamble()
    errors = []
    for source in job['variants']:
        try:
            code = compile(source, 'solution.py', 'exec')
        except SyntaxError as error:
            errors.append(error)
        else:
            return exec(code, scope)
    raise errors[0]


def lookup(name):
    if name in scope: return scope[name]
    if hasattr(scope.get('Solution'), name): return getattr(scope['Solution'](), name)
    raise NameError('the solution does not define ' + name)


def solve():
    while True:
        request = receive()[1]
        # The timer's signal ends the process, even inside a long call into C.
        signal.setitimer(signal.ITIMER_PROF, job.get('callSeconds', 0))
        serve(perform, *request)
        signal.setitimer(signal.ITIMER_PROF, 0)
`;

const judgeSide = String.raw`
def may_serve(operation, target, *args):
    """A solution may call and iterate over what it was passed, and use the public fields of the tests' own classes."""
    if operation in ('getattr', 'setattr'):
        return type(target).__module__ == 'tests' and type(args[0]) is str and not args[0].startswith('_')
    return operation in ('call', 'iter', 'next', 'len', 'bool', 'eq', 'str', 'repr', 'isinstance')


def report(**fields):
    os.write(reports, json.dumps(fields).encode() + b'\n')


def parse(source):
    try:
        return ast.parse(source)
    except SyntaxError as error:
        report(broken='a test does not compile: ' + describe(error))
        os._exit(0)


def read_reference():
    """Makes the imports that the row's solution makes, and returns the names that it defines."""
    try:
        body = ast.parse(job['reference']).body
    except SyntaxError:
        return set()
    for node in body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            try:
                exec(compile(ast.Module([node], []), 'reference', 'exec'), scope)
            except ImportError:
                pass
    return {node.name for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}


def bind_names(trees, expected):
    """Takes from the solution only what nothing else supplies, so that it cannot replace abs, set or math."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    for name in sorted({node.id for node in nodes if isinstance(node, ast.Name)}):
        if name not in expected and (name in scope or hasattr(builtins, name)): continue
        scope.pop(name, None)
        if name not in expected and name in owners and name in getattr(sys, 'stdlib_module_names', ('math', 'sys', 're')):
            scope[name] = __import__(name)
            continue
        try:
            scope[name] = ask('lookup', name)
        except NameError:
            pass


def same_value(got, wanted, tolerance):
    """JSON has no tuples, and its keys are strings. Only an expected float is compared with a tolerance."""
    if type(wanted) is list:
        return (type(got) in (list, tuple) and len(got) == len(wanted)
                and all(same_value(*pair, tolerance) for pair in zip(got, wanted)))
    if type(wanted) is dict:
        items = {str(key): item for key, item in got.items()} if isinstance(got, dict) else None
        return (items is not None and items.keys() == wanted.keys()
                and all(same_value(items[key], wanted[key], tolerance) for key in wanted))
    if type(wanted) is float and type(got) in (int, float):
        return math.isclose(got, wanted, rel_tol=1e-12, abs_tol=tolerance)
    return (got == wanted) is True


def _check_call(args, result, may_be_wrapped, integer_keys, tolerance):
    args, wanted = json.loads(args), json.loads(result)
    if integer_keys and args and type(args[0]) is dict:
        try:
            args[0] = {int(key): item for key, item in args[0].items()}
        except ValueError:
            pass
    got = scope[job['entry']](*args)
    if type(got).__module__ == 'numpy': got = got.tolist()
    assert same_value(got, wanted, tolerance) or (may_be_wrapped and same_value([got], wanted, tolerance)), 'wrong result'


def run_test(tree):
    known = dict(scope)
    exec(compile(tree, 'test', 'exec'), scope)
    named = {node.id for statement in tree.body if not isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.If))
             for node in ast.walk(statement) if isinstance(node, ast.Name)}
    for name, value in list(scope.items()):
        if known.get(name) is value or name in named: continue
        if type(value) is types.FunctionType and name == 'check' and job['entry']:
            value(eval(job['entry'], scope))
        elif type(value) is types.FunctionType and name.startswith('test') and value.__code__.co_argcount == 0:
            value()
        elif type(value) is type and value.__module__ == 'tests':
            if any(base.__name__ == 'TestCase' for base in value.__mro__):
                __import__('unittest').defaultTestLoader.loadTestsFromTestCase(value).debug()
            elif name.startswith('Test'):
                for method in vars(value):
                    if method.startswith('test'): getattr(value(), method)()


def judge():
    setup, entry, *tests = map(parse, [job['setup'], job['entry'], *job['sources']])
    run_preamble()
    expected = read_reference() | {node.id for node in ast.walk(entry) if isinstance(node, ast.Name)}
    scope['_check_call'] = _check_call
    module.__getattr__ = lambda name: getattr(None, name) if name.startswith('__') else ask('lookup', name)
    try:
        ask('load', None)
        bind_names([setup, entry, *tests], expected)
        exec(compile(setup, 'setup', 'exec'), scope)
    except Exception as error:
        return report(failure=describe(error))
    before = requests[0]
    for number, tree in enumerate(tests, 1):
        try:
            run_test(tree)
        except BaseException as error:
            if isinstance(error, ModuleNotFoundError) and error.name:
                return report(broken="the tests need a module that the sandbox's Python lacks: " + error.name)
            report(failure='test %d: %s' % (number, describe(error)))
            if not job['partial']: return
        else:
            if number == len(tests) and requests[0] == before: return report(broken='the tests never call the solution')
            report()
`;

const main = `
if judging:
    # The report is the real stdout. What the tests print goes to stderr.
    reports = os.dup(1)
    os.dup2(2, 1)
    judge()
    os._exit(0)
solve()
`;

/** Python source for either side of a unit test. The job on its stdin says which. */
export const pythonHarness: string = pythonBridge + impliedImports + shared + solutionSide + judgeSide + main;
