/** Runs before each test file. Most files share a process with the next, so each must leave it as it found it. */
import { afterAll, vi } from 'vitest';
import { runCleanUps } from './clean-up.ts';

const environment = { ...process.env };

afterAll(async () => {
  await runCleanUps();
  vi.unstubAllEnvs();
  vi.useRealTimers();
  for (const name of Object.keys(process.env)) if (!(name in environment)) delete process.env[name];
  Object.assign(process.env, environment);
});
