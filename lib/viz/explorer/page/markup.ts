// The parts of the page that are the same for every model.
//
// The functions in this folder run in the browser, from their own source text. So each may use only its arguments
// and the browser's globals.

export const STYLE = `
:root { color-scheme: light; --back: #fbfbfd; --panel: #fff; --text: #1c2330; --faint: #667085; --line: #dfe3ea;
  --zero: #e9ecf2; --positive: #e8590c; --negative: #1c6fe0; }
:root.dark { color-scheme: dark; --back: #0b0e16; --panel: #131824; --text: #e7ebf3; --faint: #8f99ad; --line: #283042;
  --zero: #1d2434; --positive: #ffa24d; --negative: #4db2ff; }
* { box-sizing: border-box; }
body { margin: 0; height: 100vh; display: flex; background: var(--back); color: var(--text); font: 13px/1.5 system-ui, sans-serif; }
main { position: relative; flex: 1; overflow: hidden; }
main canvas { position: absolute; inset: 0; width: 100%; height: 100%; }
#wires { transform-origin: 0 0; }
#neurons { cursor: grab; touch-action: none; outline-offset: -2px; }
aside { width: 290px; padding: 18px; overflow-y: auto; overflow-wrap: anywhere; background: var(--panel); border-left: 1px solid var(--line); }
h1 { margin: 0; font-size: 18px; }
h2 { margin: 0; font-size: 15px; }
section { margin-top: 14px; padding-top: 14px; border-top: 1px solid var(--line); }
p { margin: 0 0 8px; color: var(--faint); }
dl { display: grid; grid-template-columns: 1fr auto; gap: 2px 12px; margin: 8px 0 12px; }
dt { color: var(--faint); }
dd { margin: 0; text-align: right; font-variant-numeric: tabular-nums; }
#details canvas { width: 168px; image-rendering: pixelated; border: 1px solid var(--line); border-radius: 4px; }
#scale { height: 8px; border-radius: 4px; background: linear-gradient(90deg, var(--negative), var(--zero), var(--positive)); }
.spread { display: flex; justify-content: space-between; }
input { width: 100%; margin: 0 0 10px; accent-color: var(--negative); }
button { padding: 4px 12px; font: inherit; color: inherit; background: none; border: 1px solid var(--line); border-radius: 6px; cursor: pointer; }
@media (max-width: 700px) { body { flex-direction: column; } aside { width: auto; height: 40%; } }
`;

export const BODY = `<main>
<canvas id="wires"></canvas>
<canvas id="neurons" tabindex="0" role="application" aria-label="The network. Arrow keys select a neuron."></canvas>
</main>
<aside>
<h1></h1>
<p id="counts"></p>
<section id="details" aria-live="polite"></section>
<section>
<div id="scale"></div>
<p class="spread"><span>negative</span><span>0</span><span>positive</span></p>
<label class="spread" for="share">Strongest connections shown <output id="shown"></output></label>
<input id="share" type="range" min="1" max="100" value="100">
<button id="fit">Fit</button> <button id="theme">Light or dark</button>
</section>
<section id="notes"></section>
</aside>`;
