/** A change to a running stage. It takes effect once, by being journalled. */
export type Control = { id: string; stage: string } & (
  | { kind: 'finish' }
  | { kind: 'learningRate'; value: number }
  | { kind: 'approve' }
  | { kind: 'reject'; reason: string }
);

/** `step` is the first step that the control governs. */
export type AppliedControl = Control & { step: number };
