export default {
  'on-policy-distill': { stage: { kind: 'distill', teacher: 'other' } },
};
