import { printable } from '../core/text/printable.ts';
import { writeControl } from './terminal.ts';

const QUIET_MS = 5000;

/** Progress on stderr: one line that is redrawn on a terminal, and an occasional line in a log. */
export class LiveLine {
  readonly #said = new Set<string>();
  #last = { at: 0, gist: '', text: '' };

  /** A line that stays. Each is printed once. */
  say(text: string): void {
    if (this.#said.has(text)) return;
    this.#said.add(text);
    this.clear();
    process.stderr.write(`${text}\n`);
  }

  /** `gist` names the activity: a log gets a line when it changes, and otherwise every few seconds. */
  show(text: string, gist: string): void {
    if (process.stderr.isTTY) {
      this.clear();
      process.stderr.write(
        printable(text)
          .replace(/\s/g, ' ')
          .slice(0, (process.stderr.columns || 80) - 1),
      );
    } else if (gist !== this.#last.gist || (Date.now() - this.#last.at >= QUIET_MS && text !== this.#last.text)) {
      process.stderr.write(`${text}\n`);
      this.#last = { at: Date.now(), gist, text };
    }
  }

  clear(): void {
    if (process.stderr.isTTY) writeControl('\r\x1b[2K');
  }
}
