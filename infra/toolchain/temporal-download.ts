// A script: the SDK downloads its CLI only on the way to starting a server, and cannot be told to give up.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TestWorkflowEnvironment } from '@temporalio/testing';
import { messageOf } from '../../core/errors.ts';

const downloadDir = process.argv[2]!;
// This starts the parent's clock, which so does not count the time to load the SDK.
writeFileSync(join(downloadDir, 'started'), '\n');

try {
  const environment = await TestWorkflowEnvironment.createLocal({
    server: {
      executable: { type: 'cached-download', downloadDir },
      extraArgs: ['--dynamic-config-value', 'frontend.enableServerVersionCheck=false'],
    },
  });
  await environment.teardown();
} catch (error) {
  console.error(messageOf(error));
  process.exit(1);
}
