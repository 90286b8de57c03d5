// A log of metrics in TensorBoard's format: `Event` protocol buffers, each framed as a TFRecord.

import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { Tensor } from '../core/index.js';
import { check, checkPath, checkWhole, errorIn, type FilePath } from '../io/checks.js';
import { writeOutput } from './output.js';

const enum Wire {
  Varint,
  Fixed64,
  Bytes,
  Fixed32 = 5,
}

function varint(value: number): number[] {
  return value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))];
}

function field(number: number, wire: Wire, payload: Uint8Array): Buffer {
  return Buffer.concat([
    Buffer.from([8 * number + wire, ...(wire === Wire.Bytes ? varint(payload.length) : [])]),
    payload,
  ]);
}

function packed(bytes: number, write: (buffer: Buffer) => void): Buffer {
  const buffer = Buffer.alloc(bytes);
  write(buffer);
  return buffer;
}

/** TFRecord's masked CRC-32C: the checksum, rotated right by 15 bits, plus a constant. */
function maskedCrc(bytes: Uint8Array): Buffer {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (0x82f63b78 & -(crc & 1));
  }
  crc = ~crc;
  return packed(4, (buffer) => buffer.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0));
}

/** A TFRecord that holds an event with the current time and these fields. */
function record(...fields: Buffer[]): Buffer {
  const event = Buffer.concat([
    field(
      1,
      Wire.Fixed64,
      packed(8, (buffer) => buffer.writeDoubleLE(Date.now() / 1000)),
    ),
    ...fields,
  ]);
  const length = packed(8, (buffer) => buffer.writeUInt32LE(event.length));
  return Buffer.concat([length, maskedCrc(length), event, maskedCrc(event)]);
}

let writerCount = 0;

/** Logs numbers for `tensorboard --logdir`. Each is written at once, so a run that is killed loses none. */
export class SummaryWriter {
  /** The file that it writes. Each writer has its own, so a resumed run adds to the same folder. */
  readonly path: string;
  readonly #nextSteps = new Map<string, number>();

  constructor(folder: FilePath = 'runs') {
    const name = `events.out.tfevents.${Math.floor(Date.now() / 1000)}.weft.${process.pid}.${writerCount++}`;
    const start = record(field(3, Wire.Bytes, Buffer.from('brain.Event:2')));
    this.path = writeOutput('SummaryWriter', join(checkPath('SummaryWriter', folder), name), start);
  }

  /** `step` is by default one more than this tag's last, starting from 0. */
  addScalar(tag: string, value: number | Tensor, step: number = this.#nextSteps.get(tag) ?? 0): void {
    const op = 'addScalar';
    check(typeof tag === 'string' && tag !== '', op, 'tag must be a name', tag);
    const isScalar = typeof value === 'number' || (value instanceof Tensor && value.size === 1);
    check(isScalar, op, 'value must be a number or a tensor of one element', value);
    this.#nextSteps.set(tag, checkWhole(op, 'step', step, 0) + 1);
    const number = packed(4, (buffer) => buffer.writeFloatLE(typeof value === 'number' ? value : value.item()));
    const entry = Buffer.concat([field(1, Wire.Bytes, Buffer.from(tag)), field(2, Wire.Fixed32, number)]);
    try {
      appendFileSync(
        this.path,
        record(field(2, Wire.Varint, Buffer.from(varint(step))), field(5, Wire.Bytes, field(1, Wire.Bytes, entry))),
      );
    } catch (cause) {
      throw errorIn(`${op}: ${this.path}`, cause);
    }
  }

  /** These two do nothing, and are here for programs that were written for PyTorch. */
  flush(): void {}
  close(): void {}
}
