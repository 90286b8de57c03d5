// The checkpoint file: a safetensors file whose metadata holds a format version and the JSON around the tensors.
import { getRngState } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { isPlainObject } from '../core/rules.js';
import { load, loadMetadata, save } from '../io/index.js';
import { decode, Encoder } from './encoding.js';
import type { Json } from './encoding.js';

const VERSION = 1;
const VERSION_KEY = 'weft.checkpoint.version';
const CONTENTS_KEY = 'weft.checkpoint.contents';
const READ_ATTEMPTS = 3;

type Named = Record<string, unknown>;

export interface Contents {
  /** The state dicts of the stateful parts. */
  parts: Named;
  values: Named;
  randomState: unknown;
}

export function writeContents(path: string, parts: [string, unknown][], values: [string, unknown][]): void {
  const encoder = new Encoder();
  const encodeEach = (entries: [string, unknown][]): Json =>
    Object.fromEntries(entries.map(([name, value]) => [name, encoder.encode(value, name)]));
  const contents = {
    parts: encodeEach(parts),
    values: encodeEach(values),
    randomState: encoder.encode(getRngState(), 'randomState'),
  };
  const metadata = { [VERSION_KEY]: String(VERSION), [CONTENTS_KEY]: JSON.stringify(contents) };
  save(path, Object.fromEntries(encoder.tensors), metadata);
}

/** Reads a checkpoint. Its tensors stay on the CPU, so that a load needs no second copy of a model on the GPU. */
export function readContents(path: string): Contents {
  for (let attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
    const text = readDescription(path);
    const tensors = load(path, { device: 'cpu' });
    // A training run may have replaced the file between the two reads, and halves of two saves must not be mixed.
    if (readDescription(path) !== text) continue;
    try {
      return parse(text, tensors);
    } catch (cause) {
      throw new Error(`loadCheckpoint: ${path} is damaged: ${(cause as Error).message}`, { cause });
    }
  }
  throw new Error(`loadCheckpoint: ${path} keeps being replaced while it is read. Load a copy of it`);
}

function readDescription(path: string): string {
  const metadata = loadMetadata(path);
  const version = metadata[VERSION_KEY];
  if (version === undefined) {
    throw new Error(
      `loadCheckpoint: ${path} holds tensors but is not a checkpoint. For weights, use model.loadStateDict(load(path))`,
    );
  }
  if (!/^[1-9]\d*$/.test(version)) throw new Error(`loadCheckpoint: ${path} is damaged: its version is '${version}'`);
  if (Number(version) > VERSION) {
    throw new Error(
      `loadCheckpoint: ${path} has format version ${version}, and this release reads up to ${VERSION}. ` +
        'Upgrade @weft-ml/framework',
    );
  }
  return metadata[CONTENTS_KEY] ?? 'null';
}

function parse(text: string, tensors: Record<string, Tensor>): Contents {
  const json: unknown = JSON.parse(text);
  if (!isPlainObject(json) || !isPlainObject(json.parts) || !isPlainObject(json.values) || !json.randomState) {
    throw new Error('its list of contents is missing or incomplete');
  }
  const read = (value: unknown): unknown =>
    decode(value as Json, (name) => {
      if (Object.hasOwn(tensors, name)) return tensors[name];
      throw new Error(`the tensor '${name}' is missing`);
    });
  const readEach = (named: Named): Named => Object.fromEntries(Object.entries(named).map(([k, v]) => [k, read(v)]));
  return { parts: readEach(json.parts), values: readEach(json.values), randomState: read(json.randomState) };
}
