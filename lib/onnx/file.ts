// Writes a graph as an ONNX file, which is one protobuf message, and perhaps a second file with its weights.

import { closeSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync, writeSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { library } from '../core/lazy.js';
import { errorIn } from '../io/checks.js';
import { type Attributes, ELEMENT_TYPES, type Graph, type Initializer } from './graph.js';
import type { Declaration } from './lower.js';
import { OP, Refusal } from './refusal.js';
import { sizeOf } from './trace.js';

/** The fields of onnx.proto that an export sets, by their numbers there. */
const SCHEMA = `
  syntax = "proto2";
  message Model { optional int64 irVersion = 1; optional string producerName = 2; optional Graph graph = 7; repeated Opset opsets = 8; }
  message Opset { optional string domain = 1; optional int64 version = 2; }
  message Graph { repeated Node nodes = 1; optional string name = 2; repeated Tensor initializers = 5; repeated Port inputs = 11; repeated Port outputs = 12; }
  message Node { repeated string inputs = 1; repeated string outputs = 2; optional string name = 3; optional string type = 4; repeated Attribute attributes = 5; }
  message Attribute { optional string name = 1; optional float f = 2; optional int64 i = 3; optional string s = 4; repeated int64 ints = 8; optional int32 type = 20; }
  message Tensor { repeated int64 dims = 1; optional int32 dataType = 2; optional string name = 8; optional bytes rawData = 9; repeated Entry externalData = 13; optional int32 dataLocation = 14; }
  message Entry { optional string key = 1; optional string value = 2; }
  message Port { optional string name = 1; optional Type type = 2; }
  message Type { optional TensorType tensorType = 1; }
  message TensorType { optional int32 elemType = 1; optional Shape shape = 2; }
  message Shape { repeated Dim dims = 1; }
  message Dim { optional int64 value = 1; optional string param = 2; }
`;

const [IR_VERSION, OPSET] = [8, 18];
const AttributeType = { float: 1, int: 2, string: 3, ints: 7 };
const EXTERNAL = 1;

/** A message must be under 2 GiB. This leaves room for the nodes. */
const MOST_INLINE_BYTES = 2 ** 31 - 2 ** 26;
/** Smaller tensors stay in the graph, where a runtime needs them to work out shapes. */
const LEAST_EXTERNAL_BYTES = 1024;
/** Lets a runtime map each weight into memory. */
const PAGE_BYTES = 4096;
const MOST_WRITTEN_AT_ONCE = 2 ** 30;

const WIDTHS = { bool: 1, uint8: 1, float16: 2, bfloat16: 2, int32: 4, float32: 4, int64: 8, float64: 8 };
const byteCount = ({ dtype, shape }: Initializer): number => WIDTHS[dtype] * sizeOf(shape);

/** The float16 that a float32 holds exactly. */
function halfBits(bits: number): number {
  const [sign, exponent, fraction] = [(bits >>> 16) & 0x8000, ((bits >>> 23) & 0xff) - 112, bits & 0x7fffff];
  if (exponent > 30) return sign | (fraction ? 0x7e00 : 0x7c00);
  if (exponent > 0) return sign | (exponent << 10) | (fraction >>> 13);
  return exponent < -9 ? sign : sign | ((fraction | 0x800000) >>> (14 - exponent));
}

function bytesOf({ dtype, read }: Initializer): Uint8Array {
  const values = read();
  if (dtype !== 'float16') return new Uint8Array(values.buffer);
  const [wide, halves] = [new Uint32Array(values.buffer), new Uint16Array(values.length)];
  for (let i = 0; i < wide.length; i++) halves[i] = halfBits(wide[i]);
  return new Uint8Array(halves.buffer);
}

function attributeMessage([name, value]: [string, Attributes[string]]): object {
  if (typeof value === 'string') return { name, type: AttributeType.string, s: value };
  if (typeof value !== 'object') return { name, type: AttributeType.int, i: Number(value) };
  return 'float' in value
    ? { name, type: AttributeType.float, f: value.float }
    : { name, type: AttributeType.ints, ints: value };
}

function portMessage({ name, dtype, shape }: Declaration): object {
  const dims = shape.map((size) => (size === null ? {} : typeof size === 'string' ? { param: size } : { value: size }));
  return { name, type: { tensorType: { elemType: ELEMENT_TYPES[dtype], shape: { dims } } } };
}

/** Writes the large tensors to `file`, which the graph knows as `location`. Gives the fields that point to each. */
function writeWeights(file: string, location: string, tensors: Initializer[]): Map<Initializer, object> {
  const [descriptor, places] = [openSync(file, 'w'), new Map<Initializer, object>()];
  try {
    let offset = 0;
    for (const tensor of tensors.filter((each) => byteCount(each) >= LEAST_EXTERNAL_BYTES)) {
      const bytes = bytesOf(tensor);
      for (let at = 0; at < bytes.length;) {
        at += writeSync(descriptor, bytes, at, Math.min(bytes.length - at, MOST_WRITTEN_AT_ONCE), offset + at);
      }
      const entries = Object.entries({ location, offset, length: bytes.length });
      places.set(tensor, {
        dataLocation: EXTERNAL,
        externalData: entries.map(([key, value]) => ({ key, value: String(value) })),
      });
      offset += Math.ceil(bytes.length / PAGE_BYTES) * PAGE_BYTES;
    }
  } finally {
    closeSync(descriptor);
  }
  return places;
}

interface Model {
  graph: Graph;
  inputs: Declaration[];
  outputs: Declaration[];
}

function encode({ graph, inputs, outputs }: Model, places?: Map<Initializer, object>): Uint8Array {
  const nodes = graph.nodes.map((node) => ({
    ...node,
    attributes: Object.entries(node.attributes).map(attributeMessage),
  }));
  const initializers = graph.initializers.map((tensor) => ({
    name: tensor.name,
    dims: tensor.shape,
    dataType: ELEMENT_TYPES[tensor.dtype],
    ...(places?.get(tensor) ?? { rawData: bytesOf(tensor) }),
  }));
  const message = {
    irVersion: IR_VERSION,
    producerName: 'Weft',
    opsets: [{ domain: '', version: OPSET }],
    graph: { name: 'model', nodes, initializers, inputs: inputs.map(portMessage), outputs: outputs.map(portMessage) },
  };
  return library('protobufjs').parse(SCHEMA).root.lookupType('Model').encode(message).finish();
}

/** Gives the paths that it wrote. Files that were there stay whole until the new ones are. */
export function writeModel(path: string, model: Model, externalData: boolean | undefined): string[] {
  const bytes = model.graph.initializers.reduce((total, tensor) => total + byteCount(tensor), 0);
  const isTooLarge = bytes > MOST_INLINE_BYTES;
  if (isTooLarge && externalData === false) {
    throw new Refusal(
      `one ONNX file holds 2 GB at most, got ${bytes} bytes of weights`,
      undefined,
      'Leave out externalData',
    );
  }
  const files = (externalData ?? isTooLarge) ? [path, `${path}.data`] : [path];
  const drafts = files.map((file) => `${file}.${library('node:crypto').randomUUID()}.partial`);
  try {
    mkdirSync(dirname(path), { recursive: true });
    try {
      const places =
        files.length > 1 ? writeWeights(drafts[1], basename(files[1]), model.graph.initializers) : undefined;
      writeFileSync(drafts[0], encode(model, places));
      files.forEach((file, i) => renameSync(drafts[i], file));
    } finally {
      drafts.forEach((draft) => rmSync(draft, { force: true }));
    }
  } catch (cause) {
    throw errorIn(`${OP}: ${path}`, cause);
  }
  return files;
}
