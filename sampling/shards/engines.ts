/** Equal bytes need equal engines, so every worker that helps a stage says which it has. */
import type { Fingerprint } from '../../core/interfaces/engine.ts';
import { canonicalJson, changesBetween, describeChange } from '../../core/json.ts';
import { sha256 } from '../../infra/files.ts';
import type { Slots } from '../../store/slots.ts';

const ENGINES = 'engines/';

export async function declareEngine(slots: Slots, fingerprint: Fingerprint | undefined): Promise<void> {
  const name = ENGINES + sha256(canonicalJson(fingerprint ?? {}));
  if (!(await slots.read(name))) await slots.put(name, fingerprint ?? {});
}

/** A warning for each other kind of engine that has helped. */
export async function otherEngines(slots: Slots, own: Fingerprint | undefined): Promise<string[]> {
  const warnings = [];
  for (const name of await slots.names(ENGINES)) {
    const changes = changesBetween(own ?? {}, (await slots.read<Fingerprint>(name)) ?? own ?? {}).map(describeChange);
    if (changes.length > 0)
      warnings.push(`A worker with another engine helped (${changes.join('; ')}), so another run may differ.`);
  }
  return warnings;
}
