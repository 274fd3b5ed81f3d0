/** The sandbox failed, not the code in it. That says nothing of a response, so it never becomes a verdict. */
export class SandboxError extends Error {
  override name = 'SandboxError';
}
