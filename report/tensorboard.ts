/** A TensorBoard event file: TFRecord frames around the few protobuf fields that a scalar needs. */
import type { StepMetrics } from './metrics.ts';

/** TensorBoard reads any file with "tfevents" in its name. */
export const EVENTS_FILE = 'events.out.tfevents.temper';

const CRC32C = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0x82f63b78 : crc >>> 1;
  return crc;
});

/** Field number times 8, plus the wire type. */
const KEYS = {
  wallTime: 0x09,
  step: 0x10,
  fileVersion: 0x1a,
  summary: 0x2a,
  value: 0x0a,
  tag: 0x0a,
  simpleValue: 0x15,
};

function maskedChecksum(bytes: Uint8Array): number {
  let crc = ~0;
  for (let i = 0; i < bytes.length; i++) crc = CRC32C[(crc ^ bytes[i]!) & 0xff]! ^ (crc >>> 8);
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
}

const varint = (value: number): number[] =>
  value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))];

function delimited(key: number, body: Uint8Array): Buffer {
  return Buffer.concat([Buffer.from([key, ...varint(body.length)]), body]);
}

function frame(at: string, ...fields: Uint8Array[]): Buffer {
  const record = Buffer.concat([Buffer.alloc(21), ...fields, Buffer.alloc(4)]);
  const event = record.subarray(12, -4);
  event[0] = KEYS.wallTime;
  event.writeDoubleLE(Date.parse(at) / 1000, 1);
  record.writeUInt32LE(event.length);
  record.writeUInt32LE(maskedChecksum(record.subarray(0, 8)), 8);
  record.writeUInt32LE(maskedChecksum(event), record.length - 4);
  return record;
}

export const firstEvent = (at: string): Buffer => frame(at, delimited(KEYS.fileVersion, Buffer.from('brain.Event:2')));

/** An event for each step, in which each metric is the scalar `STAGE/NAME`. */
export function scalarEvents(steps: readonly StepMetrics[]): Buffer {
  const fields = new Map<string, Buffer>();
  // A tag's field is encoded once. Its last four bytes are the value, which is copied out before the next step.
  const scalar = (tag: string, value: number): Buffer => {
    if (!fields.has(tag)) {
      const blank = [delimited(KEYS.tag, Buffer.from(tag)), Buffer.from([KEYS.simpleValue, 0, 0, 0, 0])];
      fields.set(tag, delimited(KEYS.value, Buffer.concat(blank)));
    }
    const field = fields.get(tag)!;
    field.writeFloatLE(value, field.length - 4);
    return field;
  };
  const events = steps.map(({ stage, step, at, metrics }) => {
    const values = Object.keys(metrics).map((name) => scalar(`${stage}/${name}`, metrics[name]!));
    return frame(at, Buffer.from([KEYS.step, ...varint(step)]), delimited(KEYS.summary, Buffer.concat(values)));
  });
  return Buffer.concat(events);
}
