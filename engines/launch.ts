/** How a process gets an engine. Importing this file loads none. */
import type { Device, Engine, Fingerprint } from '../core/engine.ts';
import type { LaunchSpec } from '../core/model-spec.ts';
import * as tfjs from './tfjs/launch.ts';

export type { Device, LaunchSpec };

const launchers = { tfjs };

/** The variables to add when starting a process that will call `createEngine`. Installs the engine if need be. */
export const engineEnvironment = (spec: LaunchSpec, device: Device): Promise<Record<string, string>> =>
  launchers[spec.kind].engineEnvironment(spec, device);

export const createEngine = (spec: LaunchSpec): Promise<Engine> => launchers[spec.kind].createEngine(spec);

export const engineFingerprint = (spec: LaunchSpec): Promise<Fingerprint> =>
  launchers[spec.kind].engineFingerprint(spec);

/** Runs an op in a child process, since a bad library can crash it. */
export const probeEngine = (spec: LaunchSpec, device: Device): Promise<{ device: string; version: string }> =>
  launchers[spec.kind].probeEngine(spec, device);
