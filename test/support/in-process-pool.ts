import { verifierUses } from '../../core/interfaces/verifier.ts';
import { combine, grade } from '../../verifiers/grade.ts';
import { loadCheck } from '../../verifiers/registry.ts';

/** The real verifiers without their child processes, whose start would be most of the time of a tiny stage. */
export class VerifierPool {
  constructor({ plugins }) {
    this.plugins = plugins;
  }

  async verify(spec, cases) {
    const uses = verifierUses(spec);
    const checks = await Promise.all(uses.map((use) => loadCheck(use, this.plugins, { isStored: true })));
    const verdictOf = async (input) => combine(uses, await Promise.all(checks.map((check) => grade(check, input))));
    return Promise.all(cases.map(verdictOf));
  }

  async close() {}
}
