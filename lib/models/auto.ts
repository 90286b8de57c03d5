// The Auto classes of `transformers`: each loads the model for one task, of whichever family a checkpoint is.

import { errorIn, type FilePath } from '../io/checks.js';
import { FAMILIES } from './families/index.js';
import type { TextToTextModel } from './families/t5.js';
import type { SpeechToTextModel } from './families/whisper.js';
import type { AnyConfig, Settings, Task } from './format.js';
import type { BaseModel, Classifier, QuestionAnswerer, TokenClassifier } from './heads.js';
import type { LanguageModel } from './language-model.js';
import { loadModel, type ModelOptions } from './loader.js';
import { builderOf, familyOf, registerModel } from './registry.js';

for (const family of FAMILIES) registerModel(family);

export interface AutoClass<Model> {
  /** Loads a Hub repository, a folder or a GGUF file. The model is in eval mode. */
  fromPretrained(repoOrFolder: FilePath, options?: ModelOptions): Promise<Model>;
  /** A model with random weights, of the family with this `model_type`. */
  fromConfig(modelType: string, config?: Settings<AnyConfig>): Model;
}

function auto<Model>(name: string, task: Task): AutoClass<Model> {
  return {
    fromPretrained: (source, options) => loadModel(`${name}.fromPretrained`, task, source, options) as Promise<Model>,
    fromConfig(modelType, config = {}) {
      try {
        return builderOf(familyOf(modelType), task)(config) as Model;
      } catch (cause) {
        throw errorIn(`${name}.fromConfig`, cause);
      }
    },
  };
}

/** A backbone without a head. Its `forward` gives the last hidden state. */
export const AutoModel = auto<BaseModel>('AutoModel', 'base');
/** A model that continues a text. */
export const AutoModelForCausalLM = auto<LanguageModel>('AutoModelForCausalLM', 'causalLM');
/** An encoder-decoder from text to text. */
export const AutoModelForSeq2SeqLM = auto<TextToTextModel>('AutoModelForSeq2SeqLM', 'seq2SeqLM');
/** An encoder-decoder from sound to text. */
export const AutoModelForSpeechSeq2Seq = auto<SpeechToTextModel>('AutoModelForSpeechSeq2Seq', 'speechSeq2Seq');
/** A model that fills in masked tokens. */
export const AutoModelForMaskedLM = auto<TokenClassifier>('AutoModelForMaskedLM', 'maskedLM');
/** A model that classifies or scores a text, or a pair of texts. */
export const AutoModelForSequenceClassification = auto<Classifier>(
  'AutoModelForSequenceClassification',
  'sequenceClassification',
);
/** A model that classifies each token. */
export const AutoModelForTokenClassification = auto<TokenClassifier>(
  'AutoModelForTokenClassification',
  'tokenClassification',
);
/** A model that finds an answer in a text. */
export const AutoModelForQuestionAnswering = auto<QuestionAnswerer>(
  'AutoModelForQuestionAnswering',
  'questionAnswering',
);
/** A model that classifies an image. */
export const AutoModelForImageClassification = auto<Classifier>(
  'AutoModelForImageClassification',
  'imageClassification',
);
