// A script, because the SDK's download cannot be told to give up.
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TestWorkflowEnvironment } from '@temporalio/testing';
import { messageOf } from '../../core/errors.ts';

const downloadDir = process.argv[2]!;
// This starts the parent's clock, which so does not count the time to load the SDK.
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
