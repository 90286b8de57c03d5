// How each task's model is loaded, and what runs it.

import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import type { PipelineTask } from '../types.js';
import { questionAnswering } from './answers.js';
import { imageClassification, textClassification } from './classification.js';
import { featureExtraction } from './embedding.js';
import { tokenClassification } from './entities.js';
import { fillMask } from './fill-mask.js';
import { speechRecognition, text2TextGeneration, textGeneration } from './generation.js';

export const LOADERS: Record<PipelineTask, (setup: Setup) => Promise<Runner>> = {
  'text-generation': textGeneration,
  'text2text-generation': text2TextGeneration,
  'automatic-speech-recognition': speechRecognition,
  'feature-extraction': featureExtraction,
  'text-classification': textClassification,
  'image-classification': imageClassification,
  'token-classification': tokenClassification,
  'question-answering': questionAnswering,
  'fill-mask': fillMask,
};
