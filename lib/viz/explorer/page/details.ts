// The panel that describes the selected neuron. Texts are inserted as text, never as HTML.

import type { Neuron, Scene } from './layout.js';
import type { Painter } from './painter.js';

export function showDetails({ columns }: Scene, selected: Neuron | undefined, { shade }: Painter): void {
  const panel = document.getElementById('details')!;
  const add = <Tag extends keyof HTMLElementTagNameMap>(parent: Element, tag: Tag, textContent = '') =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent }));
  panel.replaceChildren();
  if (!selected) {
    add(panel, 'p', 'Click a neuron, or use the arrow keys, to see its value and gradient.');
    add(panel, 'p', 'Drag to pan. Scroll, or press + and −, to zoom.');
    return;
  }
  const [{ index }, column, before] = [selected, columns[selected.column], columns[selected.column - 1]];
  const { unit, merged, total, weights } = column;
  const name =
    merged > 1 ? `${unit}s ${index * merged} to ${Math.min(total, (index + 1) * merged) - 1}` : `${unit} ${index}`;
  add(panel, 'h2', name[0].toUpperCase() + name.slice(1));
  add(
    panel,
    'p',
    `${weights ? 'In' : 'Going into'} ${column.key ? `layer ${column.key}` : 'the model'}${weights ? ` (${column.kind})` : ''}`,
  );

  const list = add(panel, 'dl');
  const facts = [
    ['value', 'Value', column.values, 'not recorded'],
    ['passed-on', `After ${column.weightlessLayers.join(', ')}`, column.nextInputs],
    ['gradient', 'Gradient', column.gradients, 'not recorded'],
    ['bias', 'Bias', column.biases],
  ] as const;
  for (const [id, label, numbers, otherwise] of facts) {
    const text = numbers ? numbers[index].toPrecision(6) : otherwise;
    if (text === undefined) continue;
    add(list, 'dt', label);
    add(list, 'dd', text).id = id;
  }
  if (!weights) return;

  add(panel, 'p', 'Its incoming weights');
  const incoming = weights.subarray(index * before.count, (index + 1) * before.count);
  const [maxWeight, perRow] = [
    Math.max(...incoming.map((weight) => Math.abs(weight) || 0)) || 1,
    Math.ceil(Math.sqrt(before.count)),
  ];
  const picture = Object.assign(add(panel, 'canvas'), { width: perRow, height: Math.ceil(before.count / perRow) });
  const context = picture.getContext('2d')!;
  incoming.forEach((weight, i) => {
    context.fillStyle = shade(weight / maxWeight);
    context.fillRect(i % perRow, Math.floor(i / perRow), 1, 1);
  });
}
