/** A user's change to a running stage. The stage records it in its commit log, so that it takes effect exactly once. */
export type Control = { id: string; stage: string } & (
  | { kind: 'finish' }
  | { kind: 'learningRate'; value: number }
  | { kind: 'approve' }
  | { kind: 'reject'; reason: string }
);

/** `step` is the first step that the control governs. */
export type AppliedControl = Control & { step: number };
