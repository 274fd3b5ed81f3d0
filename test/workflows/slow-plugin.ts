import { setTimeout as sleep } from 'node:timers/promises';

/** A stage that a test only watches need not take a whole core. */
const slow = {
  name: 'slow',
  summary: 'Waits before each step',
  hooks: { selector: (count, _context, next) => sleep(150).then(() => next(count)) },
};

export default { methods: [slow] };
