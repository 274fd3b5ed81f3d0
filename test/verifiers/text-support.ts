/** Calls a verifier in this process, with its options parsed as a recipe's would be. */
export function caller(verifier) {
  return (answer, response, { row = {}, prompt = [], aliases, ...options } = {}) =>
    verifier.verify({ answer, aliases, response, row, prompt, options: verifier.options.parse(options) });
}

export const box = (answer) => `So it is $\\boxed{${answer}}$.`;

/** The lines of a table, each split into its cells at ` | `. */
export const table = (strings) =>
  strings.raw[0]
    .trim()
    .split('\n')
    .map((line) => line.split(' | ').map((cell) => cell.trim().replaceAll('⏎', '\n')));
