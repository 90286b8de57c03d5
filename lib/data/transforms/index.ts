// torchvision's usual image transforms. Each function here makes one, which acts on `[..., height, width]`.

export { randomAffine, randomRotation } from './affine.js';
export { colorJitter, normalize, randomGrayscale } from './color.js';
export {
  centerCrop,
  randomCrop,
  randomHorizontalFlip,
  randomResizedCrop,
  randomVerticalFlip,
  resize,
} from './crops.js';
export { gaussianBlur, randomErasing } from './degrade.js';
export { cutMix, mixUp, type BatchTransform } from './mixing.js';
export { compose, randomApply, type Transform } from './transform.js';
