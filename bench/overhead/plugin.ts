import { existsSync } from 'node:fs';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Plugin } from '../../core/interfaces/plugin.ts';

/**
 * Stops the stage from inside. `temper finish-stage` would restart it, and replaying its journal would count as
 * overhead.
 */
const stopOnFile = defineMethod<{ file: string }>({
  name: 'stop-on-file',
  summary: 'Ends the stage once a file exists',
  hooks: {
    control: async (metrics, { options }, next) => (existsSync(options.file) ? { stop: 'measured' } : next(metrics)),
  },
});

export default { methods: [stopOnFile] } satisfies Plugin;
