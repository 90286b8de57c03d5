// What `exportOnnx` takes and gives.

export interface OnnxOptions {
  /** For the example's tensors, in order. By default a tensor's key in its object, or else `input`, `input1`, ... */
  inputNames?: readonly string[];
  /** Likewise for the result's tensors: by default a key, or else `output`, `output1`, ... */
  outputNames?: readonly string[];
  /** The dims that may have any size, as `{ ids: { 0: 'batch' } }`. Dims with one name have one size. */
  dynamicAxes?: Readonly<Record<string, Readonly<Record<number, string>>>>;
  /** The largest size of an axis, as `{ batch: 64 }`. The export checks up to it, and the graph refuses more. */
  maxSizes?: Readonly<Record<string, number>>;
  /** Puts the weights in a second file, `path` + `.data`. By default only a model over ONNX's 2 GB has one. */
  externalData?: boolean;
}

export interface OnnxExport {
  inputNames: string[];
  outputNames: string[];
  /** For each axis that has a limit, the largest size that the graph accepts. */
  maxSizes: Record<string, number>;
  /** The paths that were written: the graph, and then the weights if they are apart. */
  files: string[];
}
