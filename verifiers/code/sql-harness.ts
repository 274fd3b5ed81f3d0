/** Python source: runs the gold query and then the response's on one read-only database, and prints both results. */
export const sqlHarness: string = `
import itertools, json, sqlite3, sys

job = json.loads(sys.stdin.buffer.read())
RECURSIVE = 33
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, RECURSIVE}
STRIDE = 1000


def cell(value):
    if isinstance(value, bytes): return {'blob': value.hex()}
    if isinstance(value, int) and abs(value) >= 2 ** 53 or value in (float('inf'), float('-inf')): return {'number': str(value)}
    return value


def query(text, most=None):
    steps = itertools.count(STRIDE, STRIDE)
    database.set_progress_handler(lambda: next(steps) > job['maxSteps'], STRIDE)
    try:
        cursor = database.execute(text)
        if cursor.description is None: return {'failure': 'not a query'}
        return {'rows': [list(map(cell, row)) for row in itertools.islice(cursor, most)]}
    except (sqlite3.Error, sqlite3.Warning, MemoryError, ValueError) as error:
        over = str(error) == 'interrupted'
        return {'failure': 'over the limit of %d steps' % job['maxSteps'] if over else str(error) or 'out of memory'}


def authorise(action, table, *_):
    # SQLite asks to update its schema table when a query first uses json_each. query_only keeps that from writing.
    allowed = action in READING or action == sqlite3.SQLITE_UPDATE and table == 'sqlite_master'
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


try:
    database = sqlite3.connect(':memory:' if job['script'] else 'file:/code/database?immutable=1', uri=True)
    database.text_factory = lambda data: data.decode(errors='replace')
    database.executescript(job['script'] + '\\n;PRAGMA query_only = ON; PRAGMA temp_store = MEMORY;')
    database.set_authorizer(authorise)
    gold = query(job['gold'])
except sqlite3.Error as error:
    gold = {'failure': 'its database does not load: %s' % error}
print(json.dumps(gold), flush=True)
if 'rows' in gold: print(json.dumps(query(job['query'], len(gold['rows']) + 1)))
`;
