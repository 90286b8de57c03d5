// Exporting to ONNX. The exporter itself loads on first use.

import type { Tensor } from '../core/index.js';
import type { FilePath } from '../io/index.js';
import type { Module } from '../nn/index.js';
import type { OnnxExport, OnnxOptions } from './options.js';

export type { OnnxExport, OnnxOptions };

/**
 * Writes what a module or a function computes, in eval mode, as an ONNX file. `exampleInputs` is its arguments, and each
 * tensor in them becomes an input. What the graph could not reproduce is an error, and then no file is written.
 */
export async function exportOnnx(
  path: FilePath,
  model: Module | ((...inputs: never[]) => unknown),
  exampleInputs: Tensor | readonly unknown[],
  options?: OnnxOptions,
): Promise<OnnxExport> {
  const { exportModel } = await import('./export.js');
  return exportModel(path, model, exampleInputs, options);
}
