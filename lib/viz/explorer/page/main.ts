/// <reference lib="dom" />
/// <reference lib="dom.asynciterable" />
// The page's state, and how the mouse and the keyboard change it.

import type { Network } from '../network.js';
import type { showDetails } from './details.js';
import type { layOut, Neuron } from './layout.js';
import type { makePainter, View } from './painter.js';

export function runExplorer(layOutScene: typeof layOut, painterOf: typeof makePainter, show: typeof showDetails): void {
  const byId = <T extends HTMLElement>(id: string): T => document.getElementById(id) as T;
  const network = JSON.parse(byId('network').textContent!) as Network;
  const [scene, canvas, slider] = [
    layOutScene(network.columns),
    byId<HTMLCanvasElement>('neurons'),
    byId<HTMLInputElement>('share'),
  ];
  const [{ columns }, painter] = [scene, painterOf(scene, byId('wires'), canvas)];
  let view: View = { x: 0, y: 0, zoom: 1 };
  let selected: Neuron | undefined;
  let isQueued = false;

  function paint(): void {
    isQueued = false;
    byId('shown').textContent = `${slider.value}%`;
    painter.paint(view, selected, Number(slider.value) / 100);
  }

  function moveTo(next: View): void {
    view = next;
    if (!isQueued) requestAnimationFrame(paint);
    isQueued = true;
  }

  function select(neuron: Neuron | undefined): void {
    selected = neuron;
    paint();
    show(scene, selected, painter);
  }

  /** A long model is shown from its start, at a size that can still be read. */
  function fit(): void {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const zoom = Math.min(Math.max(width / (scene.width + 160), 0.3), height / (scene.height + 170));
    moveTo({ zoom, x: Math.max(50, (width - scene.width * zoom) / 2), y: height / 2 + 10 * zoom });
  }

  function zoomBy(factor: number, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2): void {
    const change = Math.min(40, Math.max(0.02, view.zoom * factor)) / view.zoom;
    moveTo({ zoom: view.zoom * change, x: x + (view.x - x) * change, y: y + (view.y - y) * change });
  }

  const positionOf = ({ column, index }: Neuron): [number, number] => [
    columns[column].xs[index] * view.zoom + view.x,
    columns[column].ys[index] * view.zoom + view.y,
  ];

  function neuronAt(x: number, y: number): Neuron | undefined {
    let [nearest, least]: [Neuron | undefined, number] = [undefined, Infinity];
    columns.forEach(({ xs, ys, radius }, column) => {
      xs.forEach((_, index) => {
        const distance = Math.hypot(xs[index] * view.zoom + view.x - x, ys[index] * view.zoom + view.y - y);
        if (distance < Math.min(least, radius * view.zoom + 5)) [nearest, least] = [{ column, index }, distance];
      });
    });
    return nearest;
  }

  /** Up and down go through a layer's neurons in order, and left and right to the layer beside it. */
  function step(across: number, down: number): void {
    if (columns.length === 0) return;
    const within = (value: number, count: number): number => Math.max(0, Math.min(count - 1, value));
    const column = selected ? within(selected.column + across, columns.length) : 0;
    const level = selected
      ? Math.floor(((selected.index + 0.5) / columns[selected.column].count) * columns[column].count) + down
      : 0;
    const neuron = { column, index: within(level, columns[column].count) };
    const [x, y] = positionOf(neuron);
    const inView = (at: number, size: number): number => Math.max(40, Math.min(size - 40, at)) - at;
    view = { ...view, x: view.x + inView(x, canvas.clientWidth), y: view.y + inView(y, canvas.clientHeight) };
    select(neuron);
  }

  let drag: { x: number; y: number; from: View; hasMoved: boolean } | undefined;
  canvas.onpointerdown = ({ offsetX: x, offsetY: y, pointerId }) => {
    canvas.setPointerCapture(pointerId);
    drag = { x, y, from: view, hasMoved: false };
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
    canvas.style.cursor = drag ? 'grabbing' : neuronAt(x, y) ? 'pointer' : '';
    if (!drag || !(drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) > 4)) return;
    moveTo({ ...view, x: drag.from.x + x - drag.x, y: drag.from.y + y - drag.y });
  };
  canvas.onpointerup = canvas.onpointercancel = ({ offsetX, offsetY }) => {
    if (drag && !drag.hasMoved) select(neuronAt(offsetX, offsetY));
    drag = undefined;
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), event.offsetX, event.offsetY);
  };
  const keys: Partial<Record<string, () => void>> = {
    ArrowUp: () => step(0, -1),
    ArrowDown: () => step(0, 1),
    ArrowLeft: () => step(-1, 0),
    ArrowRight: () => step(1, 0),
    Escape: () => select(undefined),
    '+': () => zoomBy(1.3),
    '=': () => zoomBy(1.3),
    '-': () => zoomBy(1 / 1.3),
    0: fit,
  };
  document.onkeydown = (event) => {
    const action =
      event.target === slider || event.ctrlKey || event.metaKey || event.altKey ? undefined : keys[event.key];
    if (action) event.preventDefault();
    action?.();
  };
  slider.oninput = () => moveTo(view);
  byId('fit').onclick = window.onresize = fit;
  byId('theme').onclick = () => {
    document.documentElement.classList.toggle('dark');
    select(selected);
  };

  const connections = columns.reduce((sum, { weights }) => sum + (weights?.length ?? 0), 0);
  document.querySelector('h1')!.textContent = network.title;
  byId('counts').textContent =
    `${network.parameters.toLocaleString('en-US')} parameters, ${connections.toLocaleString('en-US')} connections drawn`;
  byId('notes').append(
    ...network.notes.map((textContent) => Object.assign(document.createElement('p'), { textContent })),
  );
  document.documentElement.classList.toggle('dark', matchMedia('(prefers-color-scheme: dark)').matches);
  // For scripts that drive the page.
  Object.assign(window, { positionOf });
  fit();
  select(undefined);
}
