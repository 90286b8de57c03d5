export {
  ELU,
  GELU,
  GLU,
  Hardsigmoid,
  Hardswish,
  Hardtanh,
  LeakyReLU,
  LogSigmoid,
  LogSoftmax,
  Mish,
  PReLU,
  ReLU,
  ReLU6,
  SELU,
  Sigmoid,
  SiLU,
  Softmax,
  Softplus,
  Softsign,
  Tanh,
} from './activations.js';
export type { PReLUOptions } from './activations.js';
export { MultiHeadAttention } from './attention.js';
export type {
  AttentionInputs,
  AttentionResult,
  AttentionWeightInputs,
  MultiHeadAttentionOptions,
} from './attention.js';
export { GRUCell, LSTMCell, RNNCell } from './cells.js';
export type { CellOptions, RNNCellOptions } from './cells.js';
export { ModuleDict, ParameterDict, ParameterList } from './collections.js';
export { Flatten, Identity, ModuleList, Sequential, Unflatten } from './containers.js';
export { Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d } from './conv.js';
export type { ConvLayerOptions, ConvTransposeLayerOptions } from './conv.js';
export {
  CosineEmbeddingLoss,
  CosineSimilarity,
  MarginRankingLoss,
  PairwiseDistance,
  TripletMarginLoss,
} from './distances.js';
export { Dropout, Dropout1d, Dropout2d, Dropout3d } from './dropout.js';
export * as init from './init.js';
export { KvCache } from './kv-cache.js';
export type { KvCacheOptions } from './kv-cache.js';
export { Bilinear, Embedding, EmbeddingBag, Linear } from './linear.js';
export type { EmbeddingBagLayerOptions, EmbeddingOptions, LinearOptions } from './linear.js';
export {
  BCELoss,
  BCEWithLogitsLoss,
  CrossEntropyLoss,
  CTCLoss,
  GaussianNLLLoss,
  HuberLoss,
  KLDivLoss,
  L1Loss,
  MSELoss,
  NLLLoss,
  PoissonNLLLoss,
  SmoothL1Loss,
} from './losses.js';
export { Module } from './module.js';
export type { Layer } from './module.js';
export { GroupNorm, LayerNorm, RMSNorm } from './norms.js';
export type { GroupNormOptions, LayerNormOptions, RMSNormOptions } from './norms.js';
export { buffer, Parameter } from './parameter.js';
export type { LayerOptions } from './parameter.js';
export * as parametrizations from './parametrizations.js';
export {
  AdaptiveAvgPool1d,
  AdaptiveAvgPool2d,
  AdaptiveAvgPool3d,
  AdaptiveMaxPool1d,
  AdaptiveMaxPool2d,
  AdaptiveMaxPool3d,
  AvgPool1d,
  AvgPool2d,
  AvgPool3d,
  MaxPool1d,
  MaxPool2d,
  MaxPool3d,
  Upsample,
} from './pooling.js';
export {
  CircularPad1d,
  CircularPad2d,
  ConstantPad1d,
  ConstantPad2d,
  Fold,
  PixelShuffle,
  PixelUnshuffle,
  ReflectionPad1d,
  ReflectionPad2d,
  ReplicationPad1d,
  ReplicationPad2d,
  Unfold,
  ZeroPad1d,
  ZeroPad2d,
} from './rearranging.js';
export { GRU, LSTM, RNN } from './recurrent.js';
export type { RecurrentOptions, RNNOptions } from './recurrent.js';
export { removeSpectralNorm, removeWeightNorm, spectralNorm, weightNorm } from './reparametrize.js';
export type { SpectralNormOptions, WeightNormOptions } from './reparametrize.js';
export {
  BatchNorm1d,
  BatchNorm2d,
  BatchNorm3d,
  InstanceNorm1d,
  InstanceNorm2d,
  InstanceNorm3d,
} from './running-norms.js';
export type { BatchNormOptions } from './running-norms.js';
export { PackedSequence, packPaddedSequence, packSequence, padPackedSequence, padSequence } from './sequences.js';
export type { LoadResult, StateDict } from './state-dict.js';
export { FeedForward, TransformerBlock } from './transformer.js';
export type { FeedForwardOptions, TransformerBlockOptions } from './transformer.js';
export { TransformerDecoderLayer, TransformerEncoderLayer } from './transformer-layers.js';
export type { DecoderMasks, EncoderLayerMasks, TransformerLayerOptions } from './transformer-layers.js';
export { Transformer, TransformerDecoder, TransformerEncoder } from './transformer-stacks.js';
export type { EncoderMasks, TransformerMasks, TransformerOptions } from './transformer-stacks.js';
export type { HookHandle } from '../core/index.js';
