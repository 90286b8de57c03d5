// Draws on two canvases. The neurons are few, and are drawn for every frame. The connections are many: they are drawn
// a slice to a frame, the strongest first, and while the view moves, the last picture of them is only stretched.

import type { Neuron, Scene } from './layout.js';

/** A point of the scene is on the screen at `point * zoom + [x, y]`. */
export interface View {
  x: number;
  y: number;
  zoom: number;
}

export interface Painter {
  /** The colour of a value from -1 to 1. */
  shade(share: number): string;
  /** Draws the neurons now, and the connections again once the view has been still for a moment. */
  paint(view: View, selected: Neuron | undefined, share: number): void;
}

export function makePainter({ columns, height }: Scene, wires: HTMLCanvasElement, neurons: HTMLCanvasElement): Painter {
  let colours: Record<string, string> = {};
  let drawn = { view: { x: 0, y: 0, zoom: 1 }, key: '' };
  let job = 0;
  const strongestFirst = columns.map(({ weights = new Float32Array() }) =>
    Uint32Array.from(weights.keys()).sort((a, b) => (Math.abs(weights[b]) || 0) - (Math.abs(weights[a]) || 0)),
  );
  const signed = (value: number): string => (value < 0 ? colours.negative : colours.positive);

  function shade(share: number): string {
    if (Number.isNaN(share)) return '#ff00ff';
    const channel = (colour: string, i: number): number => parseInt(colour.slice(1 + 2 * i, 3 + 2 * i), 16);
    const part = Math.min(1, Math.abs(share)) ** 0.8;
    return `rgb(${[0, 1, 2].map((i) => Math.round(channel(colours.zero, i) * (1 - part) + channel(signed(share), i) * part))})`;
  }

  function begin(canvas: HTMLCanvasElement, { x, y, zoom }: View): CanvasRenderingContext2D {
    const [ratio, context] = [devicePixelRatio, canvas.getContext('2d')!];
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
    context.setTransform(ratio * zoom, 0, 0, ratio * zoom, ratio * x, ratio * y);
    return context;
  }

  function line(context: CanvasRenderingContext2D, column: number, cell: number, opacity: number): void {
    const [to, from] = [columns[column], columns[column - 1]];
    const [output, input] = [Math.floor(cell / from.count), cell % from.count];
    context.strokeStyle = signed(to.weights![cell]);
    context.globalAlpha = Math.min(1, opacity || 0);
    context.beginPath();
    context.moveTo(from.xs[input], from.ys[input]);
    context.lineTo(to.xs[output], to.ys[output]);
    context.stroke();
  }

  function paintConnections(view: View, share: number): void {
    const [thisJob, context] = [job, begin(wires, view)];
    const total = strongestFirst.reduce((sum, order) => sum + order.length, 0) * share;
    drawn.view = { ...view };
    wires.style.transform = '';
    context.globalCompositeOperation = 'destination-over';
    let [done, slice, last] = [0, 1500, performance.now()];
    const frame = (): void => {
      if (thisJob !== job) return;
      const next = Math.min(1, done + slice / total);
      strongestFirst.forEach((order, column) => {
        const [{ weights, maxWeight }, count] = [columns[column], order.length * share];
        // The more lines there are, the more the weak ones must fade for the strong ones to show.
        const contrast = Math.max(1, 1.4 * Math.log10(count / Math.max(1, view.zoom) / 60));
        context.lineWidth = (count > 2000 ? 1 / devicePixelRatio : 1.4) / view.zoom;
        for (const cell of order.subarray(Math.round(done * count), Math.round(next * count))) {
          line(context, column, cell, 0.85 * (Math.abs(weights![cell]) / maxWeight) ** contrast);
        }
      });
      wires.dataset.progress = String((done = next));
      slice = Math.max(300, slice * (performance.now() - last > 24 ? 0.7 : 1.2));
      last = performance.now();
      if (done < 1) requestAnimationFrame(frame);
    };
    frame();
  }

  function highlightConnections(context: CanvasRenderingContext2D, { column, index }: Neuron, zoom: number): void {
    const { count, weights } = columns[column];
    const [before, after] = [columns[column - 1], columns[column + 1]];
    const incoming = weights ? Array.from({ length: before.count }, (_, input) => index * before.count + input) : [];
    const outgoing = after?.weights ? Array.from({ length: after.count }, (_, output) => output * count + index) : [];
    [incoming, outgoing].forEach((cells, side) => {
      const sizes = cells.map((cell) => Math.abs(columns[column + side].weights![cell]) || 0);
      const maxWeight = Math.max(...sizes) || 1;
      cells.forEach((cell, i) => {
        context.lineWidth = (0.6 + 1.6 * (sizes[i] / maxWeight) ** 2) / zoom;
        line(context, column + side, cell, 0.06 + 0.9 * (sizes[i] / maxWeight) ** 2);
      });
    });
    context.globalAlpha = 1;
  }

  function paintNeurons(view: View, selected: Neuron | undefined): void {
    const context = begin(neurons, view);
    const circle = (x: number, y: number, radius: number): void => {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
    };
    if (selected) highlightConnections(context, selected, view.zoom);
    context.textAlign = 'center';
    for (const { xs, ys, radius, values, maxValue, middle, key, kind, weightlessLayers, total, unit } of columns) {
      if (Math.abs(middle * view.zoom + view.x - neurons.clientWidth / 2) > neurons.clientWidth / 2 + 250 * view.zoom)
        continue;
      [context.strokeStyle, context.lineWidth] = [`${colours.faint}66`, radius / 9];
      xs.forEach((x, i) => {
        circle(x, ys[i], radius);
        context.fillStyle = shade(values ? values[i] / maxValue : 0);
        context.fill();
        context.stroke();
      });
      const captions = [
        [kind, ...weightlessLayers.slice(0, 2)].join(' → '),
        kind === 'Input' ? '' : key.replace(/^\d+$/, 'layer $&'),
        `${total} ${unit}${total === 1 ? '' : 's'}`,
      ];
      captions.forEach((caption, i) => {
        [context.fillStyle, context.font] =
          i === 0 ? [colours.text, 'bold 17px system-ui'] : [colours.faint, '15px system-ui'];
        context.fillText(caption, middle, [-height / 2 - 42, -height / 2 - 20, height / 2 + 32][i], 240);
      });
    }
    if (!selected) return;
    const { xs, ys, radius } = columns[selected.column];
    [context.strokeStyle, context.lineWidth] = [colours.text, 2.5 / view.zoom];
    circle(xs[selected.index], ys[selected.index], radius + 3 / view.zoom);
    context.stroke();
  }

  function paint(view: View, selected: Neuron | undefined, share: number): void {
    const style = getComputedStyle(document.documentElement);
    colours = Object.fromEntries(
      ['text', 'faint', 'zero', 'positive', 'negative'].map((name) => [
        name,
        style.getPropertyValue(`--${name}`).trim(),
      ]),
    );
    paintNeurons(view, selected);
    wires.style.opacity = selected ? '0.22' : '1';
    const key = JSON.stringify([view, share, colours, neurons.width, neurons.height]);
    if (key === drawn.key) return;
    const [stretch, thisJob] = [view.zoom / drawn.view.zoom, ++job];
    wires.style.transform = `translate(${view.x - drawn.view.x * stretch}px, ${view.y - drawn.view.y * stretch}px) scale(${stretch})`;
    wires.dataset.progress = '0';
    drawn = { ...drawn, key };
    setTimeout(() => thisJob === job && paintConnections(view, share), 150);
  }

  return { shade, paint };
}
