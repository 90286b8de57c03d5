export { train, type TrainHistory, type TrainOptions } from './train.js';
