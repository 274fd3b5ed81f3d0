/**
 * Python source for the calls between the two sandboxes of a unit test (see unit.ts), as lines of JSON on descriptor 3.
 * Built-in values are copied, and a subclass arrives as its built-in base. Any other object stays in its process, and
 * the other side gets a `Remote` proxy, which never equals an expected value. In a message, `mine` tags an object of
 * the sender's, and `yours` one of the receiver's.
 */
export const pythonBridge: string = String.raw`
import builtins, collections, json, os, sys

job = json.loads(sys.stdin.buffer.read())
judging = job['role'] == 'judge'
incoming, outgoing = open(3, 'rb', closefd=False), open(3, 'wb', closefd=False)
held, proxies, exceptions, requests = {}, {}, {}, [0]
COLLECTIONS = {'list': list, 'tuple': tuple, 'set': set, 'frozenset': frozenset, 'deque': collections.deque}
MAPPINGS = {'Counter': collections.Counter, 'OrderedDict': collections.OrderedDict, 'dict': dict}
LIBRARY = {'Decimal': 'decimal', 'Fraction': 'fractions', 'date': 'datetime', 'datetime': 'datetime', 'time': 'datetime'}


class Remote:
    def __init__(self, key): vars(self)['_key'] = key
    def __getattr__(self, name): return ask('getattr', self, name)
    def __setattr__(self, name, value): ask('setattr', self, name, value)
    def __call__(self, /, *args, **keywords): return ask('call', self, args, keywords)
    def __eq__(self, other): return self is other or (type(other) is Remote and ask('eq', self, other) is True)
    def __hash__(self): return 0
    def __deepcopy__(self, memo): return ask('deepcopy', self)
    def __instancecheck__(self, value): return type(value) is Remote and ask('isinstance', value, self)


for method in 'iter next len bool str repr getitem setitem'.split():
    setattr(Remote, '__%s__' % method, lambda self, *args, method=method: ask(method, self, *args))


def encode(value):
    kind = type(value)
    if value is None or kind in (bool, str, float): return value
    if kind is Remote: return ['yours', vars(value)['_key']]
    if issubclass(kind, int): return int.__int__(value) if int.bit_length(value) < 64 else ['int', hex(value)]
    if issubclass(kind, str): return str.__str__(value)
    if issubclass(kind, float): return float.__float__(value)
    if issubclass(kind, complex): return ['complex', value.real, value.imag]
    if issubclass(kind, (bytes, bytearray)): return ['bytearray' if kind is bytearray else 'bytes', value.hex()]
    if kind is range: return ['range', value.start, value.stop, value.step]
    if kind in (type({}.keys()), type({}.values()), type({}.items())): return encode(list(value))
    for name, base in COLLECTIONS.items():
        if issubclass(kind, base): return [name, *map(encode, value)]
    for name, base in MAPPINGS.items():
        if issubclass(kind, base): return [name, *([encode(key), encode(item)] for key, item in value.items())]
    if LIBRARY.get(kind.__name__) == kind.__module__: return [kind.__name__, str(value)]
    if kind.__module__ == 'numpy' and hasattr(value, 'tolist'):
        return ['ndarray', encode(value.tolist())] if value.ndim else encode(value.item())
    if isinstance(value, type) and issubclass(value, Exception):
        return ['exception', value.__name__, next(base.__name__ for base in value.__mro__ if base.__module__ == 'builtins')]
    held[id(value)] = value
    return ['mine', id(value)]


def decode(data):
    if type(data) is dict: raise ValueError('a bad message')
    if type(data) is not list: return data
    tag, *items = data
    if tag in COLLECTIONS: return COLLECTIONS[tag](map(decode, items))
    if tag in MAPPINGS: return MAPPINGS[tag]({decode(key): decode(item) for key, item in items})
    if tag in ('complex', 'range'): return getattr(builtins, tag)(*items)
    if tag in ('bytes', 'bytearray'): return getattr(builtins, tag).fromhex(*items)
    if tag in LIBRARY:
        kind = getattr(__import__(LIBRARY[tag]), tag)
        return getattr(kind, 'fromisoformat', kind)(*items)
    if tag == 'ndarray': return __import__('numpy').array(decode(*items))
    if tag == 'int': return int(*items, 16)
    if tag == 'yours': return held[items[0]]
    if tag == 'mine': return proxies.setdefault(items[0], Remote(items[0]))
    name, base = items[0], getattr(builtins, items[1])
    if not issubclass(base, Exception): raise ValueError('a bad message')
    return base if name == base.__name__ else exceptions.setdefault(name, type(name, (base,), {}))


def send(*message):
    try:
        outgoing.write(json.dumps(message).encode() + b'\n')
        outgoing.flush()
    except OSError:
        os._exit(0)


def receive():
    # If the other side has gone, exit at once. An exception might be caught by a test, which would then pass.
    try:
        kind, *parts = json.loads(incoming.readline())
        return kind, [decode(part) for part in parts]
    except BaseException:
        os._exit(0)


def describe(error):
    return ('%s: %s' % (type(error).__name__, error))[:300].rstrip(': ')


def serve(perform, operation, *args):
    try:
        mutable = [arg for arg in args[1] if type(arg) in (list, dict, set)] if operation == 'call' else []
        before = json.dumps(encode(mutable))
        result = encode(perform(operation, *args))
        after = encode(mutable)
        send('result', result, None if json.dumps(after) == before else after)
    except Exception as error:
        send('raise', encode(type(error)), str(error))


def ask(operation, *args):
    requests[0] += 1
    send('ask', operation, *map(encode, args))
    while True:
        kind, parts = receive()
        if kind == 'ask':
            serve(perform, *parts)
        elif kind == 'raise':
            # StopIteration out of a call would quietly end the loop that a test is in.
            raise (RuntimeError if issubclass(parts[0], StopIteration) and operation != 'next' else parts[0])(parts[1])
        else:
            if parts[1] and operation == 'call':
                for mine, changed in zip([arg for arg in args[1] if type(arg) in (list, dict, set)], parts[1]):
                    mine.clear()
                    mine.extend(changed) if type(mine) is list else mine.update(changed)
            return parts[0]
`;
