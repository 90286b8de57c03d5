// An ONNX file's bytes. It is one protobuf message, given here in pieces so that no two weights are copied at once.

import { vendored } from '../core/lazy.js';
import { type Attributes, ELEMENT_TYPES, type Graph, type Initializer } from './graph.js';
import type { Declaration } from './lower.js';
import { sizeOf } from './trace.js';

/** The fields of onnx.proto that an export sets, by their numbers there. */
const SCHEMA = `
  syntax = "proto2";
  message Model { optional int64 irVersion = 1; optional string producerName = 2; repeated Opset opsets = 8; }
  message Opset { optional string domain = 1; optional int64 version = 2; }
  message Graph {
    repeated Node nodes = 1;
    optional string name = 2;
    repeated Port inputs = 11;
    repeated Port outputs = 12;
  }
  message Node {
    repeated string inputs = 1;
    repeated string outputs = 2;
    optional string name = 3;
    optional string type = 4;
    repeated Attribute attributes = 5;
  }
  message Attribute {
    optional string name = 1;
    optional float f = 2;
    optional int64 i = 3;
    optional string s = 4;
    repeated int64 ints = 8;
    repeated string strings = 9;
    optional int32 type = 20;
  }
  message Tensor {
    repeated int64 dims = 1;
    optional int32 dataType = 2;
    optional string name = 8;
    repeated Entry externalData = 13;
    optional int32 dataLocation = 14;
  }
  message Entry { optional string key = 1; optional string value = 2; }
  message Port { optional string name = 1; optional Type type = 2; }
  message Type { optional TensorType tensorType = 1; }
  message TensorType { optional int32 elemType = 1; optional Shape shape = 2; }
  message Shape { repeated Dim dims = 1; }
  message Dim { optional int64 value = 1; optional string param = 2; }
`;
/** And those that lead to the weights: `Model.graph`, `Graph.initializer` and `Tensor.raw_data`. */
const [GRAPH, INITIALIZER, RAW_DATA] = [7, 5, 9];
const LENGTH_DELIMITED = 2;

const [IR_VERSION, OPSET] = [8, 18];
const AttributeType = { float: 1, int: 2, string: 3, ints: 7, strings: 8 };
const EXTERNAL = 1;

const protobuf = vendored('protobufjs');
const { root } = protobuf.parse(SCHEMA);

export interface Model {
  graph: Graph;
  inputs: Declaration[];
  outputs: Declaration[];
}

/** Bytes, or the values of a weight. */
export type Piece = Uint8Array | Initializer;

/** Where a weight lies in a file beside the graph. */
export interface Place {
  location: string;
  offset: number;
}

const WIDTHS = { bool: 1, uint8: 1, float16: 2, bfloat16: 2, int32: 4, float32: 4, int64: 8, float64: 8 };

export function lengthOf(pieces: readonly Piece[]): number {
  const length = (piece: Piece): number => ('read' in piece ? WIDTHS[piece.dtype] * sizeOf(piece.shape) : piece.length);
  return pieces.reduce((total, piece) => total + length(piece), 0);
}

/** The float16 that a float32 holds exactly. */
function halfBits(bits: number): number {
  const [sign, exponent, fraction] = [(bits >>> 16) & 0x8000, ((bits >>> 23) & 0xff) - 112, bits & 0x7fffff];
  if (exponent > 30) return sign | (fraction ? 0x7e00 : 0x7c00);
  if (exponent > 0) return sign | (exponent << 10) | (fraction >>> 13);
  return exponent < -9 ? sign : sign | ((fraction | 0x800000) >>> (14 - exponent));
}

export function bytesOf(piece: Piece): Uint8Array {
  if (!('read' in piece)) return piece;
  const values = piece.read();
  if (piece.dtype !== 'float16') return new Uint8Array(values.buffer);
  const [wide, halves] = [new Uint32Array(values.buffer), new Uint16Array(values.length)];
  for (let i = 0; i < wide.length; i++) halves[i] = halfBits(wide[i]);
  return new Uint8Array(halves.buffer);
}

function attributeMessage([name, value]: [string, Attributes[string]]): object {
  if (typeof value === 'string') return { name, type: AttributeType.string, s: value };
  if (typeof value !== 'object') return { name, type: AttributeType.int, i: Number(value) };
  if ('strings' in value) return { name, type: AttributeType.strings, ...value };
  return 'float' in value
    ? { name, type: AttributeType.float, f: value.float }
    : { name, type: AttributeType.ints, ints: value };
}

function portMessage({ name, dtype, shape }: Declaration): object {
  const dims = shape.map((size) => (size === null ? {} : typeof size === 'string' ? { param: size } : { value: size }));
  return { name, type: { tensorType: { elemType: ELEMENT_TYPES[dtype], shape: { dims } } } };
}

const encoded = (type: string, message: object): Uint8Array => root.lookupType(type).encode(message).finish();

function field(number: number, content: Piece[]): Piece[] {
  const key = (number << 3) | LENGTH_DELIMITED;
  return [protobuf.Writer.create().uint32(key).uint64(lengthOf(content)).finish(), ...content];
}

function tensorPieces(tensor: Initializer, place: Place | undefined): Piece[] {
  const message = { name: tensor.name, dims: tensor.shape, dataType: ELEMENT_TYPES[tensor.dtype] };
  if (!place) return [encoded('Tensor', message), ...field(RAW_DATA, [tensor])];
  const entries = Object.entries({ ...place, length: lengthOf([tensor]) });
  const externalData = entries.map(([key, value]) => ({ key, value: String(value) }));
  return [encoded('Tensor', { ...message, dataLocation: EXTERNAL, externalData })];
}

/** The weights that have `places` are left out. */
export function modelPieces({ graph, inputs, outputs }: Model, places: ReadonlyMap<Initializer, Place>): Piece[] {
  const nodes = graph.nodes.map((node) => ({
    ...node,
    attributes: Object.entries(node.attributes).map(attributeMessage),
  }));
  const structure = { name: 'model', nodes, inputs: inputs.map(portMessage), outputs: outputs.map(portMessage) };
  const weights = graph.initializers.flatMap((tensor) => field(INITIALIZER, tensorPieces(tensor, places.get(tensor))));
  const header = { irVersion: IR_VERSION, producerName: 'Weft', opsets: [{ domain: '', version: OPSET }] };
  return [encoded('Model', header), ...field(GRAPH, [encoded('Graph', structure), ...weights])];
}
