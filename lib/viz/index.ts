// Looking at models, graphs and training runs. The packages that draw are loaded on first use.

export { visualize, type VisualizeOptions } from './explorer/visualize.js';
export { graph, type GraphOptions } from './graph.js';
export { imageGrid, type ImageGridOptions } from './image-grid.js';
export { plot, type PlotOptions, type Series } from './plot.js';
export { summary } from './summary.js';
export { SummaryWriter } from './tensorboard.js';
export { watch, type Watcher } from './watch.js';
