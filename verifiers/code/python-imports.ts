/**
 * Python source. LeetCode and the graders of LiveCodeBench and APPS import the usual modules for a solution, so models
 * leave those imports out. The names are added to `__builtins__`, where they shadow neither the built-in `pow` nor a
 * solution's own `search`.
 */
export const impliedImports: string = String.raw`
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
