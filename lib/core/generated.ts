// The ops, dtypes and protocol numbers of the addon. Do not edit: change the Rust, build it, and `npm run generate`.

/** The element types, in the order of their native numbers. Each is also a plain string, such as `'float32'`. */
export const DType = Object.freeze({
  BOOL: 'bool',
  UINT8: 'uint8',
  INT32: 'int32',
  INT64: 'int64',
  FLOAT16: 'float16',
  BFLOAT16: 'bfloat16',
  FLOAT32: 'float32',
  FLOAT64: 'float64',
} as const);

export type DType = (typeof DType)[keyof typeof DType];

export const UNARY_OPS = [
  'neg',
  'abs',
  'floor',
  'ceil',
  'round',
  'trunc',
  'sqrt',
  'exp',
  'expm1',
  'log',
  'log1p',
  'log2',
  'log10',
  'sin',
  'cos',
  'tan',
  'asin',
  'acos',
  'atan',
  'sinh',
  'cosh',
  'tanh',
  'sigmoid',
  'erf',
] as const;

export const BINARY_OPS = [
  'add',
  'sub',
  'mul',
  'div',
  'floorDiv',
  'remainder',
  'pow',
  'atan2',
  'max',
  'min',
  'eq',
  'ne',
  'lt',
  'le',
] as const;

type Absent = null | undefined;
type Scalar = number | bigint | boolean;
/** A 0-d integer tensor stands for its value. */
type Whole<Tensor> = number | bigint | Tensor;
type Many<T> = T | readonly T[];
type Callback<Tensor> = (...tensors: Tensor[]) => unknown;

/** The addon's ops. */
export interface NativeOps<Tensor> {
  hardtanh(input: Tensor, minVal: number | bigint, maxVal: number | bigint): Tensor;
  glu(input: Tensor, dim: Whole<Tensor>): Tensor;
  /** Under autocast, in 16 bits. */
  prelu(input: Tensor, weight: Tensor): Tensor;
  hardsigmoid(x: Tensor | Scalar): Tensor;
  hardswish(x: Tensor | Scalar): Tensor;
  selu(x: Tensor | Scalar): Tensor;
  logSigmoid(x: Tensor | Scalar): Tensor;
  softsign(x: Tensor | Scalar): Tensor;
  fmod(input: Tensor, other: Tensor | Scalar): Tensor;
  addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar): Tensor;
  addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar): Tensor;
  bitwiseAnd(input: Tensor, other: Tensor | Scalar): Tensor;
  bitwiseOr(input: Tensor, other: Tensor | Scalar): Tensor;
  bitwiseXor(input: Tensor, other: Tensor | Scalar): Tensor;
  bitwiseNot(input: Tensor): Tensor;
  frac(x: Tensor | Scalar): Tensor;
  copysign(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  logicalXor(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  /** Under autocast, in 16 bits. */
  scaledDotProductAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attnMask: Tensor | Absent,
    dropoutP: number | bigint,
    isCausal: boolean,
    scale: number | bigint | Absent,
    enableGqa: boolean,
  ): Tensor;
  cachedAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    ends: Tensor,
    counts: Tensor | Absent,
    lanes: Tensor | Absent,
    cos: Tensor | Absent,
    sin: Tensor | Absent,
    bias: Tensor | Absent,
    scale: number | bigint,
    window: Whole<Tensor> | Absent,
    span: Whole<Tensor>,
  ): Tensor;
  stateStamp(tensors: Many<Tensor>): number;
  embeddingBag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | Absent,
    mode: 'sum' | 'mean' | 'max',
    perSampleWeights: Tensor | Absent,
    includeLastOffset: boolean,
    paddingIdx?: Whole<Tensor> | Absent,
  ): Tensor;
  crossEntropyLoss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | Absent,
    ignoreIndex: Whole<Tensor>,
    reduction: 'none' | 'mean' | 'sum',
    labelSmoothing: number | bigint,
  ): Tensor;
  /** Under autocast, in float32. */
  nllLoss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | Absent,
    ignoreIndex: Whole<Tensor>,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in 16 bits. */
  conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: 'valid' | 'same' | Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  convTranspose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    outputPadding: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
    dilation: Many<Whole<Tensor>>,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: 'valid' | 'same' | Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  convTranspose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    outputPadding: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
    dilation: Many<Whole<Tensor>>,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: 'valid' | 'same' | Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  convTranspose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    outputPadding: Many<Whole<Tensor>>,
    groups: Whole<Tensor>,
    dilation: Many<Whole<Tensor>>,
  ): Tensor;
  unique(input: Tensor, dim: Whole<Tensor> | Absent, returnInverse: boolean, returnCounts: boolean): (Tensor | null)[];
  bincount(input: Tensor, weights: Tensor | Absent, minlength: Whole<Tensor>): Tensor;
  histc(input: Tensor, bins: Whole<Tensor>, min: number | bigint, max: number | bigint): Tensor;
  countNonzero(input: Tensor, dim?: Many<Whole<Tensor>> | Absent): Tensor;
  full(shape: Many<Whole<Tensor>>, value: Scalar, dtype: DType, device?: string | Absent): Tensor;
  arange(start: Scalar, end: Scalar, step: Scalar, dtype?: DType | Absent, device?: string | Absent): Tensor;
  linspace(
    start: number | bigint,
    end: number | bigint,
    steps: Whole<Tensor>,
    dtype: DType,
    device?: string | Absent,
  ): Tensor;
  eye(rows: Whole<Tensor>, columns: Whole<Tensor>, dtype: DType, device?: string | Absent): Tensor;
  /** Under autocast, in float32. */
  ctcLoss(
    logProbs: Tensor,
    targets: Tensor,
    inputLengths: Tensor,
    targetLengths: Tensor,
    blank: Whole<Tensor>,
    reduction: 'none' | 'mean' | 'sum',
    zeroInfinity: boolean,
  ): Tensor;
  backward(output: Tensor, gradient: Tensor | Absent, retainGraph: boolean): void;
  grad(
    output: Many<Tensor>,
    inputs: Many<Tensor>,
    gradOutput: Many<Tensor | Absent> | Absent,
    createGraph: boolean,
    retainGraph: boolean,
    allowUnused: boolean,
  ): (Tensor | null)[];
  setRequiresGrad(input: Tensor, requiresGrad: boolean): void;
  retainGrad(input: Tensor): void;
  getGrad(input: Tensor): Tensor | null;
  setGrad(input: Tensor, grad?: Tensor | Absent): void;
  setGradEnabled(on: boolean): void;
  checkpoint(fn: Callback<Tensor>, inputs: Many<Tensor>): void;
  customOp(output: Tensor, inputs: Many<Tensor>, backward: Callback<Tensor>): Tensor;
  /** Under autocast, in float32. */
  cdist(
    x1: Tensor,
    x2: Tensor,
    p: number | bigint,
    computeMode: 'use_mm_for_euclid_dist_if_necessary' | 'use_mm_for_euclid_dist' | 'donot_use_mm_for_euclid_dist',
  ): Tensor;
  /** Under autocast, in float32. */
  pairwiseDistance(x1: Tensor, x2: Tensor, p: number | bigint, eps: number | bigint, keepdim: boolean): Tensor;
  /** Under autocast, in float32. */
  tripletMarginLoss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: number | bigint,
    p: number | bigint,
    eps: number | bigint,
    swap: boolean,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in float32. */
  marginRankingLoss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: number | bigint,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in float32. */
  cosineEmbeddingLoss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: number | bigint,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in 16 bits. */
  einsum(equation: string, operands: Many<Tensor>): Tensor;
  gelu(input: Tensor, approximate: 'none' | 'tanh'): Tensor;
  swiglu(gate: Tensor, value: Tensor): Tensor;
  geglu(gate: Tensor, value: Tensor): Tensor;
  lerp(input: Tensor | Scalar, end: Tensor | Scalar, weight: Tensor | Scalar): Tensor;
  square(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  pow(input: Tensor, exponent: Tensor | Scalar): Tensor;
  clamp(input: Tensor, min?: Tensor | Scalar | Absent, max?: Tensor | Scalar | Absent): Tensor;
  eq(input: Tensor, other: Tensor | Scalar): Tensor;
  ne(input: Tensor, other: Tensor | Scalar): Tensor;
  lt(input: Tensor, other: Tensor | Scalar): Tensor;
  le(input: Tensor, other: Tensor | Scalar): Tensor;
  gt(input: Tensor, other: Tensor | Scalar): Tensor;
  ge(input: Tensor, other: Tensor | Scalar): Tensor;
  isClose(input: Tensor, other: Tensor | Scalar, atol: number | bigint, rtol: number | bigint): Tensor;
  where(input: Tensor | Scalar, condition: Tensor, other: Tensor | Scalar): Tensor;
  maskedFill(input: Tensor, mask: Tensor, value: Tensor | Scalar): Tensor;
  nanToNum(
    input: Tensor,
    nan: number | bigint,
    posinf?: number | bigint | Absent,
    neginf?: number | bigint | Absent,
  ): Tensor;
  add(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  sub(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  mul(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  div(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  floorDivide(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  remainder(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  atan2(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  maximum(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  minimum(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  abs(x: Tensor | Scalar): Tensor;
  neg(x: Tensor | Scalar): Tensor;
  sign(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  reciprocal(x: Tensor | Scalar): Tensor;
  sqrt(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  rsqrt(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  exp(x: Tensor | Scalar): Tensor;
  exp2(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  expm1(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  log(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  log1p(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  log2(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  log10(x: Tensor | Scalar): Tensor;
  sin(x: Tensor | Scalar): Tensor;
  cos(x: Tensor | Scalar): Tensor;
  tan(x: Tensor | Scalar): Tensor;
  asin(x: Tensor | Scalar): Tensor;
  acos(x: Tensor | Scalar): Tensor;
  atan(x: Tensor | Scalar): Tensor;
  sinh(x: Tensor | Scalar): Tensor;
  cosh(x: Tensor | Scalar): Tensor;
  erf(x: Tensor | Scalar): Tensor;
  floor(x: Tensor | Scalar): Tensor;
  ceil(x: Tensor | Scalar): Tensor;
  round(x: Tensor | Scalar): Tensor;
  trunc(x: Tensor | Scalar): Tensor;
  isNaN(x: Tensor | Scalar): Tensor;
  isInf(x: Tensor | Scalar): Tensor;
  isFinite(x: Tensor | Scalar): Tensor;
  logicalNot(x: Tensor | Scalar): Tensor;
  logicalAnd(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  logicalOr(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  tanh(x: Tensor | Scalar): Tensor;
  sigmoid(x: Tensor | Scalar): Tensor;
  relu(x: Tensor | Scalar): Tensor;
  leakyRelu(x: Tensor | Scalar, negativeSlope: Tensor | Scalar): Tensor;
  elu(x: Tensor | Scalar, alpha: Tensor | Scalar): Tensor;
  silu(x: Tensor | Scalar): Tensor;
  mish(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  softplus(x: Tensor | Scalar, beta: Tensor | Scalar, threshold: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  rfft(input: Tensor, n: Whole<Tensor> | Absent, dim: Whole<Tensor>, norm: 'backward' | 'forward' | 'ortho'): Tensor;
  /** Under autocast, in float32. */
  rfft2(
    input: Tensor,
    s: Many<Whole<Tensor>> | Absent,
    dim: Many<Whole<Tensor>>,
    norm: 'backward' | 'forward' | 'ortho',
  ): Tensor;
  /** Under autocast, in float32. */
  irfft(input: Tensor, n: Whole<Tensor> | Absent, dim: Whole<Tensor>, norm: 'backward' | 'forward' | 'ortho'): Tensor;
  /** Under autocast, in float32. */
  irfft2(
    input: Tensor,
    s: Many<Whole<Tensor>> | Absent,
    dim: Many<Whole<Tensor>>,
    norm: 'backward' | 'forward' | 'ortho',
  ): Tensor;
  /** Under autocast, in float32. */
  fft(input: Tensor, n: Whole<Tensor> | Absent, dim: Whole<Tensor>, norm: 'backward' | 'forward' | 'ortho'): Tensor;
  /** Under autocast, in float32. */
  fft2(
    input: Tensor,
    s: Many<Whole<Tensor>> | Absent,
    dim: Many<Whole<Tensor>>,
    norm: 'backward' | 'forward' | 'ortho',
  ): Tensor;
  /** Under autocast, in float32. */
  ifft(input: Tensor, n: Whole<Tensor> | Absent, dim: Whole<Tensor>, norm: 'backward' | 'forward' | 'ortho'): Tensor;
  /** Under autocast, in float32. */
  ifft2(
    input: Tensor,
    s: Many<Whole<Tensor>> | Absent,
    dim: Many<Whole<Tensor>>,
    norm: 'backward' | 'forward' | 'ortho',
  ): Tensor;
  /** Under autocast, in float32. */
  gridSample(
    input: Tensor,
    grid: Tensor,
    mode: 'bilinear' | 'nearest' | 'bicubic',
    paddingMode: 'zeros' | 'border' | 'reflection',
    alignCorners: boolean,
  ): Tensor;
  affineGrid(theta: Tensor, size: Many<Whole<Tensor>>, alignCorners: boolean): Tensor;
  registerHook(input: Tensor, hook: Callback<Tensor>): number;
  removeHook(key: Whole<Tensor>): void;
  observeGrad(input: Tensor, key: Whole<Tensor>, observer: Callback<Tensor>): void;
  set(input: Tensor, index: Many<unknown>, value: Tensor | Scalar): Tensor;
  copy_(input: Tensor, src: Tensor): Tensor;
  fill_(input: Tensor, value: Tensor | Scalar): Tensor;
  add_(input: Tensor, other: Tensor | Scalar): Tensor;
  sub_(input: Tensor, other: Tensor | Scalar): Tensor;
  mul_(input: Tensor, other: Tensor | Scalar): Tensor;
  div_(input: Tensor, other: Tensor | Scalar): Tensor;
  lerp_(input: Tensor, end: Tensor | Scalar, weight: Tensor | Scalar): Tensor;
  addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar): Tensor;
  addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar): Tensor;
  maskedFill_(input: Tensor, mask: Tensor, value: Tensor | Scalar): Tensor;
  scatter_(input: Tensor, dim: Whole<Tensor>, index: Tensor, src: Tensor | Scalar, add: boolean): Tensor;
  indexAdd_(input: Tensor, dim: Whole<Tensor>, index: Tensor, source: Tensor): Tensor;
  clamp_(input: Tensor, min?: Tensor | Scalar | Absent, max?: Tensor | Scalar | Absent): Tensor;
  relu_(input: Tensor): Tensor;
  leakyRelu_(input: Tensor, negativeSlope: number | bigint): Tensor;
  uniform_(input: Tensor, low: number | bigint, high: number | bigint): Tensor;
  normal_(input: Tensor, mean: number | bigint, std: number | bigint): Tensor;
  gather(input: Tensor, dim: Whole<Tensor>, index: Tensor): Tensor;
  scatter(input: Tensor, dim: Whole<Tensor>, index: Tensor, src: Tensor | Scalar): Tensor;
  scatterAdd(input: Tensor, dim: Whole<Tensor>, index: Tensor, src: Tensor | Scalar): Tensor;
  indexSelect(input: Tensor, dim: Whole<Tensor>, index: Tensor): Tensor;
  indexAdd(input: Tensor, dim: Whole<Tensor>, index: Tensor, source: Tensor): Tensor;
  embedding(input: Tensor, weight: Tensor, paddingIdx?: Whole<Tensor> | Absent): Tensor;
  oneHot(input: Tensor, numClasses: Whole<Tensor>): Tensor;
  cat(tensors: Many<Tensor>, dim: Whole<Tensor>): Tensor;
  stack(tensors: Many<Tensor>, dim: Whole<Tensor>): Tensor;
  split(
    input: Tensor,
    splitSize: Whole<Tensor> | Absent,
    splitSizes: Many<Whole<Tensor>> | Absent,
    dim: Whole<Tensor>,
  ): Tensor[];
  chunk(input: Tensor, chunks: Whole<Tensor>, dim: Whole<Tensor>): Tensor[];
  unbind(input: Tensor, dim: Whole<Tensor>): Tensor[];
  /** Under autocast, in float32. */
  pinv(input: Tensor, atol: number | bigint, rtol: number | bigint | Absent, hermitian: boolean): Tensor;
  /** Under autocast, in float32. */
  lstsq(input: Tensor, other: Tensor, rcond?: number | bigint | Absent): Tensor[];
  /** Under autocast, in float32. */
  matrixNorm(input: Tensor, ord: 'fro' | 'nuc' | number, dim: Many<Whole<Tensor>>, keepdim: boolean): Tensor;
  /** Under autocast, in float32. */
  matrixExp(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  solve(input: Tensor, other: Tensor, left: boolean): Tensor;
  /** Under autocast, in float32. */
  inv(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  det(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  slogdet(input: Tensor): Tensor[];
  /** Under autocast, in float32. */
  logdet(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  qr(input: Tensor, mode: 'reduced' | 'complete' | 'r'): Tensor[];
  /** Under autocast, in float32. */
  eigh(input: Tensor, uplo: 'L' | 'U'): Tensor[];
  /** Under autocast, in float32. */
  eigvalsh(input: Tensor, uplo: 'L' | 'U'): Tensor;
  /** Under autocast, in float32. */
  svd(input: Tensor, fullMatrices: boolean): Tensor[];
  /** Under autocast, in float32. */
  svdvals(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  cholesky(input: Tensor, upper: boolean): Tensor;
  /** Under autocast, in float32. */
  choleskySolve(input: Tensor, input2: Tensor, upper: boolean): Tensor;
  /** Under autocast, in float32. */
  solveTriangular(input: Tensor, other: Tensor, upper: boolean, left: boolean, unitriangular: boolean): Tensor;
  /** Under autocast, in float32. */
  gaussianNllLoss(
    input: Tensor,
    target: Tensor,
    variance: Tensor | Scalar,
    full: boolean,
    eps: number | bigint,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in float32. */
  poissonNllLoss(
    input: Tensor,
    target: Tensor,
    logInput: boolean,
    full: boolean,
    eps: number | bigint,
    reduction: 'none' | 'mean' | 'sum',
  ): Tensor;
  /** Under autocast, in float32. */
  mseLoss(input: Tensor, target: Tensor, reduction: 'none' | 'mean' | 'sum'): Tensor;
  /** Under autocast, in float32. */
  l1Loss(input: Tensor, target: Tensor, reduction: 'none' | 'mean' | 'sum'): Tensor;
  /** Under autocast, in float32. */
  smoothL1Loss(input: Tensor, target: Tensor, reduction: 'none' | 'mean' | 'sum', beta: number | bigint): Tensor;
  /** Under autocast, in float32. */
  huberLoss(input: Tensor, target: Tensor, reduction: 'none' | 'mean' | 'sum', delta: number | bigint): Tensor;
  /** Under autocast, in float32. */
  klDivLoss(
    input: Tensor,
    target: Tensor,
    reduction: 'none' | 'mean' | 'sum' | 'batchmean',
    logTarget: boolean,
  ): Tensor;
  /** Under autocast, in float32. */
  bceLoss(input: Tensor, target: Tensor, weight: Tensor | Absent, reduction: 'none' | 'mean' | 'sum'): Tensor;
  /** Under autocast, in float32. */
  bceWithLogitsLoss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | Absent,
    reduction: 'none' | 'mean' | 'sum',
    posWeight?: Tensor | Absent,
  ): Tensor;
  /** Under autocast, in 16 bits. */
  matmul(input: Tensor, other: Tensor): Tensor;
  /** Under autocast, in 16 bits. */
  linear(input: Tensor, weight: Tensor, bias?: Tensor | Absent): Tensor;
  outer(input: Tensor, vec2: Tensor): Tensor;
  maskedSelect(input: Tensor, mask: Tensor): Tensor;
  nonzero(input: Tensor): Tensor;
  /** Under autocast, in float32. */
  layerNorm(input: Tensor, weight: Tensor | Absent, bias: Tensor | Absent, eps: number | bigint): Tensor;
  /** Under autocast, in float32. */
  rmsNorm(input: Tensor, weight?: Tensor | Absent, eps?: number | bigint | Absent): Tensor;
  /** Under autocast, in float32. */
  groupNorm(
    input: Tensor,
    numGroups: Whole<Tensor>,
    weight: Tensor | Absent,
    bias: Tensor | Absent,
    eps: number | bigint,
  ): Tensor;
  batchNorm(
    input: Tensor,
    runningMean: Tensor | Absent,
    runningVar: Tensor | Absent,
    weight: Tensor | Absent,
    bias: Tensor | Absent,
    training: boolean,
    momentum: number | bigint,
    eps: number | bigint,
  ): Tensor;
  instanceNorm(
    input: Tensor,
    runningMean: Tensor | Absent,
    runningVar: Tensor | Absent,
    weight: Tensor | Absent,
    bias: Tensor | Absent,
    useInputStats: boolean,
    momentum: number | bigint,
    eps: number | bigint,
  ): Tensor;
  sgdStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    state: Many<Tensor>,
    lr: number | bigint,
    momentum: number | bigint,
    dampening: number | bigint,
    weightDecay: number | bigint,
    nesterov: boolean,
    maximize: boolean,
  ): void;
  zeroGrad(params: Many<Tensor>): void;
  scaleGrads(params: Many<Tensor>, factor: Tensor | Scalar): void;
  gradNorm(params: Many<Tensor>, ord: number | bigint): Tensor;
  clipGradNorm(params: Many<Tensor>, max: number | bigint, ord: number | bigint): Tensor;
  adamStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    means: Many<Tensor>,
    squares: Many<Tensor>,
    largest: Many<Tensor>,
    lr: number | bigint,
    beta1: number | bigint,
    beta2: number | bigint,
    eps: number | bigint,
    weightDecay: number | bigint,
    decoupled: boolean,
    maximize: boolean,
  ): void;
  rmspropStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    squares: Many<Tensor>,
    means: Many<Tensor>,
    velocities: Many<Tensor>,
    lr: number | bigint,
    alpha: number | bigint,
    eps: number | bigint,
    weightDecay: number | bigint,
    momentum: number | bigint,
    maximize: boolean,
  ): void;
  adagradStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    state: Many<Tensor>,
    lr: number | bigint,
    lrDecay: number | bigint,
    eps: number | bigint,
    weightDecay: number | bigint,
    maximize: boolean,
  ): void;
  radamStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    means: Many<Tensor>,
    squares: Many<Tensor>,
    lr: number | bigint,
    beta1: number | bigint,
    beta2: number | bigint,
    eps: number | bigint,
    weightDecay: number | bigint,
    decoupled: boolean,
    maximize: boolean,
  ): void;
  nadamStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    products: Many<Tensor>,
    means: Many<Tensor>,
    squares: Many<Tensor>,
    lr: number | bigint,
    beta1: number | bigint,
    beta2: number | bigint,
    eps: number | bigint,
    decay: number | bigint,
    warmup: number | bigint,
    decoupled: boolean,
    maximize: boolean,
  ): void;
  adadeltaStep(
    params: Many<Tensor>,
    steps: Many<Tensor>,
    squares: Many<Tensor>,
    moves: Many<Tensor>,
    lr: number | bigint,
    rho: number | bigint,
    eps: number | bigint,
    weightDecay: number | bigint,
    maximize: boolean,
  ): void;
  /** Under autocast, in float32. */
  cumsum(input: Tensor, dim: Whole<Tensor>): Tensor;
  /** Under autocast, in float32. */
  cumprod(input: Tensor, dim: Whole<Tensor>): Tensor;
  argsort(input: Tensor, dim: Whole<Tensor>, descending: boolean): Tensor;
  sort(input: Tensor, dim: Whole<Tensor>, descending: boolean): Tensor[];
  topk(input: Tensor, k: Whole<Tensor>, dim: Whole<Tensor>, largest: boolean): Tensor[];
  unfoldPatches(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
  ): Tensor;
  fold(
    input: Tensor,
    outputSize: Many<Whole<Tensor>>,
    kernelSize: Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
  ): Tensor;
  maxPool1d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    ceilMode: boolean,
  ): Tensor;
  avgPool1d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    ceilMode: boolean,
    countIncludePad: boolean,
  ): Tensor;
  adaptiveMaxPool1d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  maxPool2d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    ceilMode: boolean,
  ): Tensor;
  avgPool2d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    ceilMode: boolean,
    countIncludePad: boolean,
  ): Tensor;
  adaptiveMaxPool2d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  maxPool3d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    dilation: Many<Whole<Tensor>>,
    ceilMode: boolean,
  ): Tensor;
  avgPool3d(
    input: Tensor,
    kernelSize: Many<Whole<Tensor>>,
    stride: Many<Whole<Tensor>>,
    padding: Many<Whole<Tensor>>,
    ceilMode: boolean,
    countIncludePad: boolean,
  ): Tensor;
  adaptiveMaxPool3d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  /** Under autocast, in 16 bits. */
  bmm(input: Tensor, mat2: Tensor): Tensor;
  /** Under autocast, in 16 bits. */
  mm(input: Tensor, mat2: Tensor): Tensor;
  /** Under autocast, in 16 bits. */
  mv(input: Tensor, vec: Tensor): Tensor;
  /** Under autocast, in 16 bits. */
  dot(input: Tensor, tensor: Tensor): Tensor;
  kron(input: Tensor, other: Tensor): Tensor;
  cross(input: Tensor, other: Tensor, dim: Whole<Tensor>): Tensor;
  /** Under autocast, in 16 bits. */
  tensordot(a: Tensor, b: Tensor, dimsA: Many<Whole<Tensor>>, dimsB: Many<Whole<Tensor>>): Tensor;
  /** Under autocast, in 16 bits. */
  bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias?: Tensor | Absent): Tensor;
  quantizedLinear(
    input: Tensor,
    parts: Many<Tensor>,
    format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16',
    shape: Many<Whole<Tensor>>,
    bias?: Tensor | Absent,
  ): Tensor;
  unpackWeight(
    parts: Many<Tensor>,
    format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16',
    shape: Many<Whole<Tensor>>,
    indices?: Tensor | Absent,
  ): Tensor;
  emptyPacked(
    format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16',
    shape: Many<Whole<Tensor>>,
    device?: string | Absent,
  ): Tensor[];
  quantize(weight: Tensor, format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16'): Tensor[];
  fromBlocks(
    blocks: Tensor,
    format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16',
    shape: Many<Whole<Tensor>>,
  ): Tensor[];
  toBlocks(
    parts: Many<Tensor>,
    format: 'Q8_0' | 'Q4_0' | 'Q5_0' | 'Q4_K' | 'Q5_K' | 'Q6_K' | 'F16' | 'BF16',
    shape: Many<Whole<Tensor>>,
  ): Tensor;
  manualSeed(seed: Whole<Tensor>): void;
  getRngState(): Tensor;
  setRngState(state: Tensor): void;
  uniform(
    shape: Many<Whole<Tensor>>,
    low: number | bigint,
    high: number | bigint,
    dtype: DType,
    device?: string | Absent,
  ): Tensor;
  normal(
    shape: Many<Whole<Tensor>>,
    mean: number | bigint,
    std: number | bigint,
    dtype: DType,
    device?: string | Absent,
  ): Tensor;
  laidOutLike(values: Tensor, like: Tensor): Tensor;
  randint(
    low: Whole<Tensor>,
    high: Whole<Tensor>,
    shape: Many<Whole<Tensor>>,
    dtype: DType,
    device?: string | Absent,
  ): Tensor;
  randperm(n: Whole<Tensor>, dtype: DType, device?: string | Absent): Tensor;
  bernoulli(input: Tensor): Tensor;
  dropout(input: Tensor, rate: number | bigint, training: boolean): Tensor;
  multinomial(input: Tensor, count: Whole<Tensor>, replacement: boolean): Tensor;
  tile(input: Tensor, dims: Many<Whole<Tensor>>): Tensor;
  repeatInterleave(input: Tensor, repeats: Tensor | Scalar, dim?: Whole<Tensor> | Absent): Tensor;
  flip(input: Tensor, dims: Many<Whole<Tensor>>): Tensor;
  roll(input: Tensor, shifts: Many<Whole<Tensor>>, dims?: Many<Whole<Tensor>> | Absent): Tensor;
  tril(input: Tensor, diagonal: Whole<Tensor>): Tensor;
  triu(input: Tensor, diagonal: Whole<Tensor>): Tensor;
  pad(
    input: Tensor,
    pad: Many<Whole<Tensor>>,
    mode: 'constant' | 'reflect' | 'replicate' | 'circular',
    value?: Scalar | Absent,
  ): Tensor;
  recurrentStep(cell: 'lstm' | 'gru', fromInput: Tensor, fromHidden: Tensor, state: Many<Tensor>): Tensor[];
  recurrentLayer(
    cell: 'lstm' | 'gru',
    fromInput: Tensor,
    state: Many<Tensor>,
    weight: Tensor,
    bias: Tensor | Absent,
    reverse: boolean,
  ): Tensor[];
  /** Under autocast, in float32. */
  sum(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  mean(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  /** Under autocast, in float32. */
  prod(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  max(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  min(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  argmax(input: Tensor, dim: Whole<Tensor> | Absent, keepdim: boolean): Tensor;
  argmin(input: Tensor, dim: Whole<Tensor> | Absent, keepdim: boolean): Tensor;
  any(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  all(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  require(condition: Tensor, message: string): void;
  adaptiveAvgPool1d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  adaptiveAvgPool2d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  adaptiveAvgPool3d(input: Tensor, outputSize: Many<Whole<Tensor> | Absent>): Tensor;
  interpolate(
    input: Tensor,
    size: Many<Whole<Tensor>> | Absent,
    scaleFactor: Many<number | bigint> | Absent,
    mode: 'nearest' | 'area' | 'linear' | 'bilinear' | 'bicubic' | 'trilinear',
    alignCorners?: boolean | Absent,
  ): Tensor;
  rotaryEmbedding(input: Tensor, offset: Whole<Tensor>, base: number | bigint, interleaved: boolean): Tensor;
  rotaryTable(angles: Tensor, interleaved: boolean): Tensor[];
  rotate(input: Tensor, cos: Tensor, sin: Tensor, interleaved: boolean): Tensor;
  /** Under autocast, in float32. */
  logcumsumexp(input: Tensor, dim: Whole<Tensor>): Tensor;
  cummax(input: Tensor, dim: Whole<Tensor>, withIndices: boolean): Tensor[];
  cummin(input: Tensor, dim: Whole<Tensor>, withIndices: boolean): Tensor[];
  diff(
    input: Tensor,
    n: Whole<Tensor>,
    dim: Whole<Tensor>,
    prepend?: Tensor | Absent,
    append?: Tensor | Absent,
  ): Tensor;
  scatterReduce(
    input: Tensor,
    dim: Whole<Tensor>,
    index: Tensor,
    src: Tensor,
    reduce: 'sum' | 'prod' | 'mean' | 'amax' | 'amin',
    includeSelf: boolean,
  ): Tensor;
  indexCopy(input: Tensor, dim: Whole<Tensor>, index: Tensor, source: Tensor): Tensor;
  indexFill(input: Tensor, dim: Whole<Tensor>, index: Tensor, value: Tensor | Scalar): Tensor;
  maskedScatter(input: Tensor, mask: Tensor, source: Tensor): Tensor;
  takeAlongDim(input: Tensor, indices: Tensor, dim?: Whole<Tensor> | Absent): Tensor;
  searchsorted(sortedSequence: Tensor, input: Tensor | Scalar, right: boolean, sorter?: Tensor | Absent): Tensor;
  bucketize(input: Tensor | Scalar, boundaries: Tensor, right: boolean): Tensor;
  isin(elements: Tensor | Scalar, testElements: Tensor | Scalar, invert: boolean): Tensor;
  maxWithIndices(input: Tensor, dim: Whole<Tensor>, keepdim: boolean): Tensor[];
  minWithIndices(input: Tensor, dim: Whole<Tensor>, keepdim: boolean): Tensor[];
  medianWithIndices(input: Tensor, dim: Whole<Tensor>, keepdim: boolean): Tensor[];
  median(input: Tensor, dim: Whole<Tensor> | Absent, keepdim: boolean): Tensor;
  quantile(
    input: Tensor,
    q: Tensor | Scalar,
    dim: Whole<Tensor> | Absent,
    keepdim: boolean,
    interpolation: 'linear' | 'lower' | 'higher' | 'midpoint' | 'nearest',
  ): Tensor;
  movedim(input: Tensor, source: Many<Whole<Tensor>>, destination: Many<Whole<Tensor>>): Tensor;
  repeat(input: Tensor, repeats: Many<Whole<Tensor>>): Tensor;
  diagEmbed(input: Tensor, offset: Whole<Tensor>, dim1: Whole<Tensor>, dim2: Whole<Tensor>): Tensor;
  diag(input: Tensor, diagonal: Whole<Tensor>): Tensor;
  trace(input: Tensor): Tensor;
  rot90(input: Tensor, k: Whole<Tensor>, dims: Many<Whole<Tensor>>): Tensor;
  slidingWindows(input: Tensor, dimension: Whole<Tensor>, size: Whole<Tensor>, step: Whole<Tensor>): Tensor;
  meshgrid(tensors: Many<Tensor>, indexing: 'ij' | 'xy'): Tensor[];
  pixelShuffle(input: Tensor, upscaleFactor: Whole<Tensor>): Tensor;
  pixelUnshuffle(input: Tensor, downscaleFactor: Whole<Tensor>): Tensor;
  /** Under autocast, in float32. */
  softmax(input: Tensor, dim: Whole<Tensor>): Tensor;
  /** Under autocast, in float32. */
  logSoftmax(input: Tensor, dim: Whole<Tensor>): Tensor;
  logit(input: Tensor, eps?: number | bigint | Absent): Tensor;
  asinh(x: Tensor | Scalar): Tensor;
  acosh(x: Tensor | Scalar): Tensor;
  atanh(x: Tensor | Scalar): Tensor;
  erfc(x: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  erfinv(x: Tensor | Scalar): Tensor;
  lgamma(x: Tensor | Scalar): Tensor;
  digamma(x: Tensor | Scalar): Tensor;
  sinc(x: Tensor | Scalar): Tensor;
  hypot(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  logaddexp(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  xlogy(input: Tensor | Scalar, other: Tensor | Scalar): Tensor;
  /** Under autocast, in float32. */
  nansum(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  nanmean(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  cov(input: Tensor, correction: number | bigint, fweights?: Tensor | Absent, aweights?: Tensor | Absent): Tensor;
  var(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean, correction: number | bigint): Tensor;
  std(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean, correction: number | bigint): Tensor;
  /** Under autocast, in float32. */
  logsumexp(input: Tensor, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  /** Under autocast, in float32. */
  norm(input: Tensor, ord: number | bigint, dim: Many<Whole<Tensor>> | Absent, keepdim: boolean): Tensor;
  /** Under autocast, in float32. */
  normalize(input: Tensor, p: number | bigint, dim: Many<Whole<Tensor>> | Absent, eps: number | bigint): Tensor;
  /** Under autocast, in float32. */
  cosineSimilarity(x1: Tensor, x2: Tensor, dim: Whole<Tensor>, eps: number | bigint): Tensor;
  /** Under autocast, in float32. */
  stft(
    input: Tensor,
    nFft: Whole<Tensor>,
    hopLength: Whole<Tensor> | Absent,
    winLength: Whole<Tensor> | Absent,
    window: Tensor | Absent,
    center: boolean,
    padMode: 'constant' | 'reflect' | 'replicate' | 'circular',
    normalized: boolean,
    onesided: boolean,
  ): Tensor;
  /** Under autocast, in float32. */
  istft(
    input: Tensor,
    nFft: Whole<Tensor>,
    hopLength: Whole<Tensor> | Absent,
    winLength: Whole<Tensor> | Absent,
    window: Tensor | Absent,
    center: boolean,
    normalized: boolean,
    onesided?: boolean | Absent,
    length?: Whole<Tensor> | Absent,
  ): Tensor;
  index(input: Tensor, indices: Many<unknown>): Tensor;
  indexPut_(input: Tensor, indices: Many<unknown>, values: Tensor | Scalar, accumulate: boolean): Tensor;
  clone(input: Tensor): Tensor;
  contiguous(input: Tensor): Tensor;
  detach(input: Tensor): Tensor;
  item(input: Tensor): number;
  to(input: Tensor, device?: string | Absent, dtype?: DType | Absent): Tensor;
  hotSwapDevice(input: Tensor, device?: string | Absent, dtype?: DType | Absent): Tensor;
  copyOf(data: Tensor, device?: string | Absent, dtype?: DType | Absent): Tensor;
  reshape(input: Tensor, shape: Many<Whole<Tensor>>): Tensor;
  unflatten(input: Tensor, dim: Whole<Tensor>, sizes: Many<Whole<Tensor>>): Tensor;
  flatten(input: Tensor, startDim: Whole<Tensor>, endDim: Whole<Tensor>): Tensor;
  squeeze(input: Tensor, dim?: Many<Whole<Tensor>> | Absent): Tensor;
  unsqueeze(input: Tensor, dim: Whole<Tensor>): Tensor;
  transpose(input: Tensor, dim0: Whole<Tensor>, dim1: Whole<Tensor>): Tensor;
  permute(input: Tensor, dims: Many<Whole<Tensor>>): Tensor;
  expand(input: Tensor, size: Many<Whole<Tensor>>): Tensor;
  narrow(input: Tensor, dim: Whole<Tensor>, start: Whole<Tensor>, length: Whole<Tensor>): Tensor;
  select(input: Tensor, dim: Whole<Tensor>, index: Whole<Tensor>): Tensor;
  diagonal(input: Tensor, offset: Whole<Tensor>, dim1: Whole<Tensor>, dim2: Whole<Tensor>): Tensor;
  slice(input: Tensor, index: Many<unknown>): Tensor;
  get(input: Tensor, index: Many<Whole<Tensor>>): number;
  /** Under autocast, in 16 bits. */
  linearCrossEntropy(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | Absent,
    target: Tensor,
    softcap?: number | bigint | Absent,
  ): Tensor;
  liveScalar(value: number | bigint, device?: string | Absent): Tensor;
  writeOnlyIf(condition?: Tensor | Absent): void;
  reducedOverRanks(tensor: Tensor, op: 'sum' | 'mean' | 'product' | 'max' | 'min'): Tensor;
  fromRank(tensor: Tensor, source: Whole<Tensor>): Tensor;
  stackedOverRanks(tensor: Tensor): Tensor;
  replicate(params: Many<Tensor>): number;
  pauseReplica(number: Whole<Tensor>, isPaused: boolean): void;
}

/** The first cell of each argument in the mailbox. */
export const enum ArgumentTag {
  Absent = 0,
  Tensor = 1,
  Number = 2,
  Boolean = 3,
  Text = 4,
  /** A value that no op takes, described for the error message. */
  Other = 5,
  List = 6,
  BigInt = 7,
  Function = 8,
}

/** What an op's call returns, other than a new tensor's handle, which is positive. */
export const enum ResultKind {
  Nothing = 0,
  FirstArgument = -1,
  /** It is in the mailbox. */
  Number = -2,
  /** They wait in the store, and their count is in the mailbox. */
  Tensors = -3,
}

/** What the addon asks of JS. */
export const enum Request {
  MinorCollection = 0,
  MajorCollection = 1,
  /** Tell how many bytes of the JS heap are in use. */
  HeapBytes = 2,
  /** Call the user's function whose number follows. */
  Callback = 3,
  /** Call a registered back end. Its device's number and a `BackendAction` follow. */
  Backend = 4,
  /** Warn the user with the text that follows. */
  Warn = 5,
}

/** Where `describe` leaves each fact about a tensor in the mailbox. */
export const enum TensorFact {
  DType = 0,
  Device = 1,
  RequiresGrad = 2,
  IsLeaf = 3,
  Size = 4,
  Dims = 5,
  /** The first of `Dims` cells. */
  Shape = 6,
}

/** What the addon asks of a registered back end. */
export const enum BackendAction {
  Allocate = 0,
  Free = 1,
  Read = 2,
  Write = 3,
  Synchronize = 4,
  Run = 5,
}

/** A registered back end's answer to `BackendAction.Run`. */
export const enum LaunchOutcome {
  Ran = 0,
  FallBack = 1,
  Refuse = 2,
}

/** What comes of trying a recording on a call. */
export const enum ReplayOutcome {
  Replayed = 0,
  /** It fits, but the caller asked for no replay. */
  MustRecord = 1,
  DoesNotFit = 2,
  /** A tensor that it closes over has been freed, moved or converted, so it will never fit again. */
  Obsolete = 3,
}
