// A script: the SDK downloads its CLI only on the way to starting a server, and cannot be told to give up.
import { TestWorkflowEnvironment } from '@temporalio/testing';
import { messageOf } from '../../core/errors.ts';

try {
  const environment = await TestWorkflowEnvironment.createLocal({
    server: {
      executable: { type: 'cached-download', downloadDir: process.argv[2]! },
      extraArgs: ['--dynamic-config-value', 'frontend.enableServerVersionCheck=false'],
    },
  });
  await environment.teardown();
} catch (error) {
  console.error(messageOf(error));
  process.exit(1);
}
