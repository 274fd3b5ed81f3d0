/** Writes metrics as a TensorBoard event file, which is a sequence of protobuf `Event` messages in TFRecord frames. */
import { crc32c } from '@aws-crypto/crc32c';
import protobuf from 'protobufjs';
import type { StepMetrics } from './metrics.ts';

/** TensorBoard reads any file with "tfevents" in its name. */
export const EVENTS_FILE = 'events.out.tfevents.temper';

/** The fields of TensorFlow's event.proto and summary.proto that scalars need. */
const Event = protobuf
  .parse(`
    syntax = "proto3";
    message Event {
      double wall_time = 1;
      int64 step = 2;
      oneof what { string file_version = 3; Summary summary = 5; }
    }
    message Summary { repeated Value value = 1; }
    message Value {
      string tag = 1;
      oneof value { float simple_value = 2; }
    }`)
  .root.lookupType('Event');

const CRC_MASK_DELTA = 0xa282ead8;

/** TFRecord's checksum: CRC-32C, rotated right by 15 bits, plus a constant. */
function maskedCrc(bytes: Uint8Array): number {
  const crc = crc32c(bytes);
  return (((crc >>> 15) | (crc << 17)) + CRC_MASK_DELTA) >>> 0;
}

/** One event as a TFRecord: its length (8 bytes), the length's checksum (4), the message, and its checksum (4). */
function record(at: string, fields: object): Buffer {
  const message = Event.encode({ wallTime: Date.parse(at) / 1000, ...fields }).finish();
  const frame = Buffer.concat([Buffer.alloc(12), message, Buffer.alloc(4)]);
  frame.writeUInt32LE(message.length);
  frame.writeUInt32LE(maskedCrc(frame.subarray(0, 8)), 8);
  frame.writeUInt32LE(maskedCrc(message), frame.length - 4);
  return frame;
}

/** The event that opens a file and names its format. */
export const firstEvent = (at: string): Buffer => record(at, { fileVersion: 'brain.Event:2' });

/** An event for each step, in which each metric is the scalar `STAGE/NAME`. */
export function scalarEvents(steps: readonly StepMetrics[]): Buffer {
  const events = steps.map(({ stage, step, at, metrics }) => {
    const value = Object.entries(metrics).map(([name, simpleValue]) => ({ tag: `${stage}/${name}`, simpleValue }));
    return record(at, { step, summary: { value } });
  });
  return Buffer.concat(events);
}
