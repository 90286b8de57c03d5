// Reads the inner loops of the micro-kernels in an optimised Arm build, which emulation cannot time. For each kind and
// size it prints how many instructions multiply, and how many move a vector to or from the stack. Fails if any does.
//
//   node scripts/arm-loops.mjs ADDON     OBJDUMP names the disassembler, by default aarch64-linux-gnu-objdump

import { execFileSync } from 'node:child_process';

if (process.argv.length !== 3) throw new Error('Usage: node scripts/arm-loops.mjs ADDON');

const KERNEL = /(MicroKernels.*::(tile|dots|multiply)|i8mm::multiply|floats::multiply::part)(::<.*)?>:$/;
/** How many scalar multiply-adds each instruction does, the widest first. */
const PRODUCTS = { usmmla: 32, usdot: 16, sdot: 16, bfdot: 8, fmla: 4 };

function instructionsOf(lines) {
  return lines.flatMap((line) => {
    const [, address, name, operands] = /^ *(\w+):\t(\S+)\s*(.*)/.exec(line) ?? [];
    return address ? { address: parseInt(address, 16), name, operands } : [];
  });
}

/** Each stretch from a backward branch's target to the branch. */
function loopsOf(code) {
  return code.flatMap(({ address, name, operands }, end) => {
    const target = /^(b|b\.\w+|[ct]bn?z)$/.test(name) && parseInt(/(\w+) </.exec(operands)[1], 16);
    return target && target <= address && target >= code[0].address
      ? [code.slice(end - (address - target) / 4, end + 1)]
      : [];
  });
}

const count = (code, name) => code.filter((instruction) => instruction.name === name).length;
const spills = ({ name, operands }) => /^(ld|st)/.test(name) && /^[qdsv{].*\[(sp|x29)\b/.test(operands);

const flags = ['--disassemble', '--demangle', '--no-show-raw-insn', process.argv[2]];
const listing = execFileSync(process.env.OBJDUMP ?? 'aarch64-linux-gnu-objdump', flags, { maxBuffer: 2 ** 30 });
const rows = new Map();
for (const [title, ...lines] of String(listing)
  .split('\n\n')
  .map((text) => text.split('\n'))) {
  if (!KERNEL.test(title)) continue;
  const code = instructionsOf(lines);
  const instruction = Object.keys(PRODUCTS).find((name) => count(code, name) > 0);
  const loops = loopsOf(code).filter((loop) => count(loop, instruction) > 0);
  const holds = (outer, inner) => outer !== inner && outer.includes(inner[0]) && outer.includes(inner.at(-1));
  for (const loop of loops.filter((outer) => !loops.some((inner) => holds(outer, inner)))) {
    const multiplies = count(loop, instruction);
    const row = {
      kernel: KERNEL.exec(title)[0].replace(/^.*::(\w+)(::<.*)?>:$/, '$1'),
      instruction,
      multiplies,
      instructions: loop.length,
      'multiply-adds each': Number(((multiplies * PRODUCTS[instruction]) / loop.length).toFixed(1)),
      spills: loop.filter(spills).length,
    };
    rows.set(JSON.stringify(row), row);
  }
}
const key = (row) => [row.kernel, row.instruction, String(row.multiplies).padStart(4)].join();
if (rows.size === 0) throw new Error('It has no micro-kernels by name. Build it with CARGO_PROFILE_RELEASE_STRIP=none');
console.table([...rows.values()].sort((a, b) => key(a).localeCompare(key(b))));
process.exitCode = [...rows.values()].every((row) => row.spills === 0) ? 0 : 1;
