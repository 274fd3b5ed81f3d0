/** Equal bytes need equal engines, so every worker that helps a stage says which it has. */
import type { Fingerprint } from '../../core/interfaces/engine.ts';
import { canonicalJson, changesBetween, describeChange } from '../../core/json.ts';
import { sha256 } from '../../infra/files.ts';
import type { Mailbox } from '../../store/mailbox.ts';

const ENGINES = 'engines/';

export async function declareEngine(mailbox: Mailbox, fingerprint: Fingerprint | undefined): Promise<void> {
  const name = ENGINES + sha256(canonicalJson(fingerprint ?? {}));
  if (!(await mailbox.read(name))) await mailbox.put(name, fingerprint ?? {});
}

/** A warning for each other kind of engine that has helped. */
export async function otherEngines(mailbox: Mailbox, own: Fingerprint | undefined): Promise<string[]> {
  const warnings = [];
  for (const name of await mailbox.names(ENGINES)) {
    const changes = changesBetween(own ?? {}, (await mailbox.read<Fingerprint>(name)) ?? own ?? {}).map(describeChange);
    if (changes.length > 0)
      warnings.push(`A worker with another engine helped (${changes.join('; ')}), so another run may differ.`);
  }
  return warnings;
}
