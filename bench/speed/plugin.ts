import { createHash } from 'node:crypto';
import type { Plugin } from '../../core/interfaces/plugin.ts';

const plugin: Plugin = {
  verifiers: [
    {
      name: 'text-hash',
      summary: 'A reward from a hash of the answer, so that it varies within every group',
      verify({ response }) {
        const reward = createHash('sha256').update(response).digest().readUInt32BE() / 2 ** 32;
        return { verdict: reward < 0.5 ? 'wrong' : 'correct', reward };
      },
    },
  ],
  methods: [
    {
      name: 'file-order',
      summary: 'Takes the tasks unshuffled, so that each step has the prompts that the peer has',
      replaces: ['selector'],
      hooks: { selector: async (count, { tasks, step }) => tasks.slice((step - 1) * count, step * count) },
    },
  ],
};

export default plugin;
