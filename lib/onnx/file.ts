// Writes a graph as an ONNX file, and perhaps a second file with its weights.

import { closeSync, mkdirSync, openSync, rmSync, writeSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { library } from '../core/lazy.js';
import { errorIn } from '../io/checks.js';
import { replaceFile } from '../io/replace.js';
import { bytesOf, lengthOf, type Model, modelPieces, type Piece, type Place } from './encoding.js';
import type { Initializer } from './graph.js';
import { OP, Refusal } from './refusal.js';

/** A protobuf message must be under 2 GiB, and parsers keep a little of that for themselves. */
const MOST_BYTES = 2 ** 31 - 2 ** 20;
/** Smaller tensors stay in the graph, where a runtime needs them to work out shapes. */
const LEAST_EXTERNAL_BYTES = 1024;
/** Lets a runtime map each weight into memory. */
const PAGE_BYTES = 4096;
const MOST_WRITTEN_AT_ONCE = 2 ** 30;

/** The contents of the graph's file, and of the weights', which it knows as `location`. */
function withWeightsApart(model: Model, location: string): Piece[][] {
  const [places, weights] = [new Map<Initializer, Place>(), [] as Piece[]];
  let offset = 0;
  for (const tensor of model.graph.initializers.filter((each) => lengthOf([each]) >= LEAST_EXTERNAL_BYTES)) {
    const padded = [tensor, new Uint8Array(PAGE_BYTES - 1 - ((lengthOf([tensor]) - 1) % PAGE_BYTES))];
    places.set(tensor, { location, offset });
    weights.push(...padded);
    offset += lengthOf(padded);
  }
  return [modelPieces(model, places), weights];
}

function writePieces(path: string, pieces: Piece[]): void {
  const file = openSync(path, 'w');
  try {
    for (const piece of pieces) {
      const bytes = bytesOf(piece);
      for (let at = 0; at < bytes.length;) at += writeSync(file, bytes.subarray(at, at + MOST_WRITTEN_AT_ONCE));
    }
  } finally {
    closeSync(file);
  }
}

/** Gives the paths that it wrote. Files that were there stay whole until the new ones are. */
export function writeModel(path: string, model: Model, externalData: boolean | undefined): string[] {
  const whole = modelPieces(model, new Map());
  const isTooLarge = lengthOf(whole) > MOST_BYTES;
  if (isTooLarge && externalData === false) {
    throw new Refusal(`one ONNX file holds 2 GB at most, got ${lengthOf(whole)} bytes. Leave out externalData`);
  }
  const contents = (externalData ?? isTooLarge) ? withWeightsApart(model, `${basename(path)}.data`) : [whole];
  const files = [path, `${path}.data`].slice(0, contents.length);
  const drafts = files.map((file) => `${file}.${library('node:crypto').randomUUID()}.partial`);
  try {
    mkdirSync(dirname(path), { recursive: true });
    try {
      drafts.forEach((draft, i) => writePieces(draft, contents[i]));
      drafts.forEach((draft, i) => replaceFile(draft, files[i]));
    } finally {
      drafts.forEach((draft) => rmSync(draft, { force: true }));
    }
  } catch (cause) {
    throw errorIn(`${OP}: ${path}`, cause);
  }
  return files;
}
