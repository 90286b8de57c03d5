// A matrix that is kept in few bits. src/ops/quantized does the packing and the products.
import { empty, scope, tensor } from '../core/index.js';
import { deviceName } from '../core/device.js';
import type { Device, DeviceLike, DType, Index, Tensor } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { ops } from '../core/tensor.js';
import { buffer, packedBuffer } from './parameter.js';

/** For each format, the weights in one of GGUF's blocks, and its bytes. */
const BLOCKS = {
  Q8_0: [32, 34],
  Q4_0: [32, 18],
  Q5_0: [32, 22],
  Q4_K: [256, 144],
  Q5_K: [256, 176],
  Q6_K: [256, 210],
  F16: [1, 2],
  BF16: [1, 2],
};

export type WeightFormat = keyof typeof BLOCKS;
export const WEIGHT_FORMATS = Object.keys(BLOCKS) as WeightFormat[];

type MatrixShape = readonly [rows: number, columns: number];

/** The rows that are packed together. */
const PANEL = 16;
/** About so many weights are packed at a time. */
const SLAB = 1 << 20;

/** The names of a packed weight's tensors. A format has the first one, two or three. */
export const PARTS = ['values', 'scales', 'factors'] as const;

/** The bits of one weight's code. The scales add less than one. */
export function bitsOf(format: WeightFormat): number {
  const [weights, bytes] = BLOCKS[format];
  return Math.floor((8 * bytes) / weights);
}

/** The bytes of a row in a GGUF file. */
export function bytesPerRow(format: WeightFormat, columns: number): number {
  const [weights, bytes] = BLOCKS[format];
  if (columns % weights !== 0) throw new Error(`${format} needs rows of a multiple of ${weights}, got ${columns}`);
  return (columns / weights) * bytes;
}

/** The first row of each slab, and how many it has. */
export function* slabsOf([rows, columns]: MatrixShape): Generator<[number, number]> {
  const step = Math.ceil(SLAB / columns / PANEL) * PANEL;
  for (let first = 0; first < rows; first += step) yield [first, Math.min(step, rows - first)];
}

let scratch: WeakRef<ArrayBuffer> | undefined;

/** Room for a slab, until the next call. A buffer for each weight would pile up faster than V8 frees them. */
export function scratchBytes(length: number): Uint8Array {
  let room = scratch?.deref();
  if (!room || room.byteLength < length) scratch = new WeakRef((room = new ArrayBuffer(2 * length)));
  return new Uint8Array(room, 0, length);
}

/** A weight `[out, in]` as packed tensors, which are buffers of the layers that hold it. */
export class QuantizedWeight {
  readonly parts: { values: Tensor; scales?: Tensor; factors?: Tensor };
  /** A buffer with no elements, which `Module.to` converts as it would have the float weight. */
  readonly precision: Tensor;
  private readonly tensors: Tensor[];

  /** Takes over `tensors`, which are in the order of `PARTS`. */
  constructor(
    readonly format: WeightFormat,
    readonly shape: MatrixShape,
    tensors: Tensor[],
  ) {
    // Unpacking no rows checks the tensors.
    ops.unpackWeight(tensors, format, shape, empty([0], { dtype: 'int64', device: tensors[0]?.device })).free();
    this.tensors = tensors.map(packedBuffer);
    const [values, scales, factors] = tensors;
    this.parts = { values, ...(scales && { scales }), ...(factors && { factors }) };
    this.precision = buffer(empty([0], { device: values.device }), { persistent: false });
  }

  private static blank(format: WeightFormat, shape: MatrixShape, device?: DeviceLike): QuantizedWeight {
    return new QuantizedWeight(format, shape, ops.emptyPacked(format, shape, deviceName(device)));
  }

  /** The nearest that `format` comes to a float matrix. */
  static quantize(weight: Tensor, format: WeightFormat): QuantizedWeight {
    const [rows, columns] = weight.shape;
    return this.fromRows(format, [rows, columns], (first, count) => weight.narrow(0, first, count), weight.device);
  }

  /** Like `quantize`, for a matrix that `read` gives a few rows at a time. */
  static fromRows(
    format: WeightFormat,
    shape: MatrixShape,
    read: (firstRow: number, rows: number) => Tensor,
    device?: DeviceLike,
  ): QuantizedWeight {
    return QuantizedWeight.blank(format, shape, device).fill((first, count) =>
      ops.quantize(read(first, count), format),
    );
  }

  /** From GGUF's bytes. `read` fills its buffer with whole rows, from `firstRow` on. */
  static fromBlocks(
    format: WeightFormat,
    shape: MatrixShape,
    read: (into: Uint8Array, firstRow: number) => void,
    device?: DeviceLike,
  ): QuantizedWeight {
    const width = bytesPerRow(format, shape[1]);
    return QuantizedWeight.blank(format, shape, device).fill((first, count) => {
      const bytes = scratchBytes(count * width);
      read(bytes, first);
      return ops.fromBlocks(tensor(bytes, { shape: [count, width], device: 'cpu' }), format, [count, shape[1]]);
    });
  }

  get device(): Device {
    return this.precision.device;
  }

  /** The dtype of the float weight that it stands for. */
  get dtype(): DType {
    return this.precision.dtype;
  }

  /** `input · weightᵀ + bias` on the last dim. */
  linear(input: Tensor, bias?: Tensor): Tensor {
    return ops.quantizedLinear(input, this.tensors, this.format, this.shape, bias);
  }

  /** Its exact values in float32, or the rows that `indices` names. */
  unpack(indices?: Index): Tensor {
    return ops.unpackWeight(this.tensors, this.format, this.shape, asIndex('embedding', indices, this));
  }

  /** Its bytes in a GGUF file. */
  toBlocks(): Uint8Array {
    const width = bytesPerRow(this.format, this.shape[1]);
    const bytes = new Uint8Array(this.shape[0] * width);
    for (const [first, count] of slabsOf(this.shape)) {
      scope(() => {
        const blocks = ops.toBlocks(this.panels(first, count), this.format, [count, this.shape[1]]);
        bytes.set(blocks.toTypedArray() as Uint8Array, first * width);
      });
    }
    return bytes;
  }

  free(): void {
    for (const part of [...this.tensors, this.precision]) part.free();
  }

  private panels(firstRow: number, rows: number): Tensor[] {
    return this.tensors.map((part) => part.narrow(0, firstRow / PANEL, Math.ceil(rows / PANEL)));
  }

  private fill(pack: (firstRow: number, rows: number) => Tensor[]): this {
    for (const [first, count] of slabsOf(this.shape)) {
      scope(() => {
        const packed = pack(first, count);
        this.panels(first, count).forEach((part, index) => part.copy_(packed[index].to(part.device)));
      });
    }
    return this;
  }
}
