// Well-known architectures that load and save the weights published for PyTorch.

export {
  Trainer,
  type EvaluationReport,
  type Metrics,
  type StepReport,
  type TrainerOptions,
  type TrainerResult,
  type TrainerRunOptions,
} from '../training/index.js';
export * from './auto.js';
export type { ModelFormat, Task } from './format.js';
export { saveGguf, type SaveGgufOptions } from './gguf/save.js';
export type { BaseModel, Classifier, QuestionAnswerer, TokenClassifier } from './heads.js';
export type { LabelConfig, ProblemType } from './labels.js';
export type { ModelOptions } from './loader.js';
export { Backbone, Block, PretrainedModel, type ModelInputs } from './model.js';
export { registerModel, type Family } from './registry.js';
export { GPT2, type GPT2Config } from './families/gpt2.js';
export { Llama, type LlamaConfig } from './families/llama.js';
export type { TextToTextModel } from './families/t5.js';
export type { SpeechOptions } from './families/whisper-prompt.js';
export type { SpeechToTextModel } from './families/whisper.js';
export type { Seq2SeqInputs } from './encoder-decoder.js';
export type { GenerateOptions, LogitsProcessor } from './generation/options.js';
export { PromptCache } from './generation/prompt-cache.js';
export { Sampler, type SamplingOptions } from './generation/sampling.js';
export type { LanguageModel, LanguageModelInputs } from './language-model.js';
export { LoRA, type LoRAOptions } from './lora/lora.js';
export { pipeline } from './pipeline.js';
export type * from './serving/types.js';
export type { LoadingInfo, PretrainedOptions } from './pretrained.js';
export { loadProcessor, type Processor, type ProcessorOptions } from './processors/load.js';
export type { Quantization } from './quantization/policy.js';
export { quantize } from './quantization/quantize.js';
export type { ResNetConfig } from './resnet-config.js';
export { ResNet } from './resnet.js';
export type { RopeScaling } from './rope-config.js';
export type { Collator, CollatorOptions, TextBatch } from './text/batcher.js';
export { encodeChat } from './text/chat-labels.js';
export {
  causalLMCollator,
  classificationCollator,
  maskedLMCollator,
  seq2SeqCollator,
  tokenClassificationCollator,
  type CausalLMExample,
  type ClassificationExample,
  type Seq2SeqExample,
  type TokenClassificationExample,
} from './text/collators.js';
export type { PoolingMode } from './pooling.js';
export { SentenceEncoder, type EmbedOptions, type SentenceEncoderOptions } from './sentence/encoder.js';
export type { ChatMessage, ChatTemplateOptions } from './text/chat.js';
export { loadTokenizer, type TokenizerOptions } from './text/load.js';
export type { Encoding } from './text/post-processor.js';
export type { DecodeStream, EncodeBatchOptions, EncodedBatch, EncodeOptions, Tokenizer } from './text/tokenizer.js';
