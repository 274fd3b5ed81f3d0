import type { Environment } from './environment.ts';
import type { Method } from './method.ts';
import type { Tool } from './tool.ts';
import type { Verifier } from './verifier.ts';

/** The default export of a plug-in file. */
export interface Plugin {
  verifiers?: Verifier[];
  environments?: Environment[];
  methods?: Method[];
  tools?: Tool[];
  /** Files and folders that it reads or runs, relative to the plug-in's file. A change to one counts as an edit. */
  files?: string[];
}
