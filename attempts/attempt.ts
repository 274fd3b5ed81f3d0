import type { Control } from '../core/runs/controls.ts';
import type { StageSettings } from '../core/runs/plan.ts';
import type { Shards } from '../sampling/shards/shards.ts';
import type { Claim } from '../store/log/claim.ts';
import type { Mailbox } from '../store/mailbox.ts';
import type { Parts } from './parts.ts';
import type { Workspace } from './workspace.ts';

/** All that one attempt at a stage is handed. It alone writes the stage's log. */
export interface Attempt<Settings extends StageSettings = StageSettings> extends Workspace<Settings> {
  readonly controls: readonly Control[];
  readonly claim: Claim;
  readonly parts: Parts;
  readonly shards: Shards;
  /** What it shares with other workers. Absent if there can be none. */
  readonly mailbox?: Mailbox;
}
