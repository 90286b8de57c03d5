// Uses the packages that load only on demand, and prints the names of the files that it made.
import { statSync } from 'node:fs';
import { exportOnnx, graph, Linear, ones, plot } from '@weft-ml/framework';

const [model, x] = [new Linear(2, 2), ones([1, 2])];
const paths = ['plot.svg', 'plot.png', 'graph.svg', 'model.onnx'];
await plot({ loss: [3, 2, 1] }, { path: paths[0] });
await plot({ loss: [3, 2, 1] }, { path: paths[1] });
await graph(model.forward(x).sum(), { path: paths[2] });
await exportOnnx(paths[3], model, x);
console.log(paths.filter((path) => statSync(path).size > 100).join(' '));
