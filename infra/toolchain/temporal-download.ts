// Downloads the Temporal CLI through the SDK. It runs as a child process, since that download cannot be cancelled.
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TestWorkflowEnvironment } from '@temporalio/testing';
import { messageOf } from '../../core/errors.ts';

const downloadDir = process.argv[2]!;
// The first write starts the parent's stall timer, so that the time taken to load the SDK does not count.
writeFileSync(join(downloadDir, 'started'), '\n');

// The SDK downloads only on the way to starting a server. With --help none starts, so the call always fails.
const failure = await TestWorkflowEnvironment.createLocal({
  server: { executable: { type: 'cached-download', downloadDir }, extraArgs: ['--help'], startupTimeout: '200ms' },
}).catch(messageOf);

const downloaded = readdirSync(downloadDir).some(
  (name) => name.startsWith('temporal') && !name.endsWith('.downloading'),
);
if (!downloaded) console.error(failure);
process.exit(downloaded ? 0 : 1);
