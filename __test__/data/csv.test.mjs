import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { readCsv } from '@weft-ml/framework';
import { LFS_POINTER, naming, scratchFile } from '../helpers/files.mjs';

const path = scratchFile('table.csv');

function read(content, options) {
  writeFileSync(path, content);
  return readCsv(path, { dtype: 'float64', ...options });
}

/** The header and then the rows, with a bar between rows. */
function summary(content, options) {
  const { columns, data } = read(content, options);
  return [columns, ...data.toArray()].map((row) => row.join(' ')).join(' | ');
}

test('any table reads alike however it was saved', () => {
  const number = fc.integer({ min: -1e8, max: 1e8 }).map((hundredths) => hundredths / 100);
  const table = fc
    .integer({ min: 2, max: 5 })
    .chain((width) => fc.array(fc.array(number, { minLength: width, maxLength: width }), { minLength: 1 }));
  const style = fc.record({
    delimiter: fc.constantFrom(',', ';', '\t', '|'),
    locale: fc.constantFrom('en-US', 'de-DE', 'fr-FR', 'de-CH', 'en-IN', 'sv-SE'),
    useGrouping: fc.boolean(),
    quoteAll: fc.boolean(),
    title: fc.constantFrom([], ['Results'], ['Results for 2024', ''], ['', 'Lab A', 'Second run']),
    padTitle: fc.boolean(),
    blank: fc.constantFrom('none', 'empty', 'delimiters'),
    trailing: fc.boolean(),
    newline: fc.constantFrom('\n', '\r\n', '\r'),
    encoding: fc.constantFrom('utf8', 'utf16le'),
    bom: fc.boolean(),
  });
  const property = fc.property(table, style, (rows, { delimiter, locale, useGrouping, ...style }) => {
    const names = rows[0].map((_, index) => `größe ${index}`);
    const format = new Intl.NumberFormat(locale, { useGrouping, minimumFractionDigits: 2 }).format;
    const quote = (cell) => (style.quoteAll || cell.includes(delimiter) ? `"${cell}"` : cell);
    const padding = delimiter.repeat(names.length - 1);
    const blank = { none: [], empty: [''], delimiters: [padding] }[style.blank];
    const line = (cells) => [cells.map(quote).join(delimiter) + (style.trailing ? delimiter : ''), ...blank];
    const titles = style.title.map((title) => title + (style.padTitle ? padding : ''));
    const lines = [...titles, ...line(names), ...rows.flatMap((row) => line(row.map(format)))];
    const { columns, data } = read(
      Buffer.from((style.bom ? '\uFEFF' : '') + lines.join(style.newline), style.encoding),
    );
    assert.deepEqual([columns, data.toArray()], [names, rows]);
  });
  fc.assert(property, { seed: 1, numRuns: 400 });
});

test('a damaged cell anywhere is an error, never a lost row', () => {
  const property = fc.property(
    fc.nat(3),
    fc.nat(2),
    fc.constantFrom('1x', '', '1.2.3', '0x10', '5%'),
    fc.boolean(),
    (row, column, junk, header) => {
      const rows = [0, 1, 2, 3].map((n) => [n + 0.5, 7, 8]);
      rows[row][column] = junk;
      const text = (header ? 'a,b,c\n' : '') + rows.join('\n');
      assert.throws(() => read(text), naming(path, new RegExp(`row ${row + 1 + Number(header)}\\b`)));
    },
  );
  fc.assert(property, { seed: 2, numRuns: 200 });
});

test('any text gives a table or an error that names the file', () => {
  const piece = fc.constantFrom(...',;\t"\n\r .-#', '1', '234', 'a', 'NA', 'sep=');
  const property = fc.property(fc.string({ unit: piece, maxLength: 30, size: 'max' }), (text) => {
    try {
      const { data, columns } = read(text);
      return data.shape[1] === columns.length;
    } catch (error) {
      return error.message.includes(path) && error.cause.constructor === Error && !/tensor:/.test(error.message);
    }
  });
  fc.assert(property, { seed: 3, numRuns: 1000 });
});

test('less usual files read rightly', () => {
  for (const [content, expected, options] of [
    ['1,2\n3,4', 'column 1 column 2 | 1 2 | 3 4'],
    ['1,5;2\n3,25;4', 'column 1 column 2 | 1.5 2 | 3.25 4'],
    ['price\n1,5\n2,25', 'price | 1.5 | 2.25'],
    ['Title\n\nprice\n1.5', 'price | 1.5'],
    ['Title\nx,y\n1,2\n3,4\n5,6', 'x y | 1 2 | 3 4 | 5 6'],
    ['Year,2024\nx,y,z\n1,2,3', 'x y z | 1 2 3'],
    ['x;y\n1.234;0,5', 'x y | 1234 0.5'],
    ['x,y\n1.234,5', 'x y | 1.234 5'],
    ['x;y\n1,234;5', 'x y | 1.234 5', { decimal: ',' }],
    ['sep=:\nx:y\n1:2', 'x y | 1 2'],
    ['# x,y\n1e-3,+2E2', 'x y | 0.001 200'],
    [',x\n0,TRUE\n1,-inf', 'column 1 x | 0 1 | 1 -Infinity'],
    ['x,y\n,NA\n1,2', 'x y | NaN NaN | 1 2', { missing: NaN }],
    ['name,x\n\na,NA\nb,1', 'x | 0 | 1', { columns: ['x'], missing: 0 }],
    ['x,y\n', 'x y'],
    ['2020,2021\n1,2', '2020 2021 | 1 2', { header: true }],
    ['a,b\nx,y\n1,2', 'x y | 1 2', { skipRows: 1 }],
    ['x,note,y\n1,"a;b\n""c""",2\n3,d;e,4', 'y x | 2 1 | 4 3', { columns: ['y', 'X'] }],
    [Buffer.from('\x80,é\n1,2', 'latin1'), '€ é | 1 2'],
    [gzipSync('x\n1'), 'x | 1'],
  ]) {
    assert.equal(summary(content, options), expected, JSON.stringify(String(content)));
  }
});

test('what numpy.savetxt and write.table write reads with no options', () => {
  for (const [content, expected, options] of [
    ['1.000000000000000000e+00 2.500000000000000000e+00\n', 'column 1 column 2 | 1 2.5'],
    ['# a b\n1.0e+00 2.5e+00\n3.0e+00 -4.0e+00\n', 'a b | 1 2.5 | 3 -4'],
    ['# First run\n# a b\n1 2\n3 4\n# 2 rows\n', 'a b | 1 2 | 3 4'],
    ['# Made by a script, in 2024\n1 2\n3 4\n', 'column 1 column 2 | 1 2 | 3 4'],
    ['# Lab A, run B\n1,2,3\n4,5,6\n# the end\n', 'column 1 column 2 column 3 | 1 2 3 | 4 5 6'],
    ['# w h\n58 172\n61 180\n', 'w h | 58 172 | 61 180'],
    ['w h\n1 58 172\n2 61 180\n', 'w h | 58 172 | 61 180'],
    ['# x\n1.5\n2.5\n# the end\n', 'x | 1.5 | 2.5'],
    ['   1.50   10.00\n -20.25    3.00 \n', 'column 1 column 2 | 1.5 10 | -20.25 3'],
    ['a b c\n1  3\n4 5 6\n', 'a b c | 1 0 3 | 4 5 6', { missing: 0 }],
    ['"w" "h"\n"1" 58 172\n"2" 61 180\n', 'w h | 58 172 | 61 180'],
    ['"w" "h"\n58 172\n61 180\n', 'w h | 58 172 | 61 180'],
    ['"w"\n"7" 58\n"9" 61\n', 'w | 58 | 61'],
    ['w h\n1 5.5 NA\n2 6 TRUE\n', 'w h | 5.5 0 | 6 1', { missing: 0 }],
    ['"mpg"\t"cyl"\n"Mazda RX4"\t21\t6\n"Fiat 128"\t32.4\t4\n', 'mpg cyl | 21 6 | 32.4 4'],
    ['"a","b"\n"1",5,6\n"2",7,8\n', 'a b | 5 6 | 7 8'],
    ['"x" "kind"\n"1" 1,5 "a \\"b\\", c"\n"2" 2 ""\n', 'x | 1.5 | 2', { text: ['kind'] }],
    ['Title\n1;5\n2;6', 'column 1 column 2 | 1 5 | 2 6'],
    ['my kind\nclass 1\nclass 2', 'my kind | 0 | 1', { categorical: ['my kind'] }],
  ]) {
    assert.equal(summary(content, options), expected, JSON.stringify(content));
    if (/^"[wx]" |^# [aF]/.test(content)) assert.equal(summary(content, { ...options, delimiter: ' ' }), expected);
  }
  assert.throws(() => read('x,y\n7,2,5\n3,4,5'), /row 2 needs a cell for each of 2 columns, got 3/);
});

test('a space separates thousands only where the file or an option shows it', () => {
  for (const content of ['58 172\n61 180', '58 172', 'w h\n58 172\n61 180', '58 172\n61', 'id,pixels\n1,170 180 182']) {
    assert.throws(() => read(content), naming(path, /could be one number or several/), content);
  }
  assert.equal(summary('58 172\n61 180', { delimiter: ' ' }), 'column 1 column 2 | 58 172 | 61 180');
  assert.equal(summary('58 172\n61 180', { thousands: ' ' }), 'column 1 | 58172 | 61180');
  assert.equal(summary('58 172\n61 95'), 'column 1 column 2 | 58 172 | 61 95');
  assert.equal(summary('x;y\n58 172;1'), 'x y | 58172 1');
  assert.equal(summary('price\n1 234,5'), 'price | 1234.5');
  assert.equal(summary('x,y\n58 172,1\n950,2'), 'x y | 58172 1 | 950 2');
});

test('with missing, a row of missing cells keeps its place', () => {
  for (const [content, expected] of [
    ['x\n1\n""\n\n3\n""\n', 'x | 1 | -1 | 3'],
    ['x,y\n,\n1,2\n\n"",""\nNA,\n3,4\n,\n,\n', 'x y | -1 -1 | 1 2 | -1 -1 | -1 -1 | 3 4'],
    ['x\ty\n1\t2\n\t\n3\t4', 'x y | 1 2 | -1 -1 | 3 4'],
    [',\nNA,\n1,2\n3,4', 'column 1 column 2 | -1 -1 | -1 -1 | 1 2 | 3 4'],
    ['Title,\n,\nx,y\n1,2', 'x y | 1 2'],
  ]) {
    assert.equal(summary(content, { missing: -1 }), expected, JSON.stringify(content));
  }
  assert.throws(() => read('x\n1\n""\n3'), /row 3, column 1 .* missing value/);
});

test('rounding the whole part of a number gives one warning', (t) => {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  const warnings = (cell, dtype) => {
    mock.resetCalls();
    read(`x,time\n1,${cell}\n2,${cell}`, { dtype });
    return mock.calls.map((call) => call.arguments[0]);
  };
  assert.match(warnings('1700000001').join(), /row 2, column 2 \('time'\): "1700000001" becomes 1700000000.*float64/);
  for (const cell of ['16777217', '-1700000001.25', '1.700000001000000000e+09']) assert.equal(warnings(cell).length, 1);
  for (const cell of ['0.123456789012', '16777216', '4294967296', '6.02e23', 'inf'])
    assert.deepEqual(warnings(cell), []);
  assert.deepEqual(warnings('1700000001', 'float64'), []);
  assert.equal(warnings('1700000000000000001', 'float64').length, 1);
});

test('thousands of columns can be named', () => {
  const names = Array.from({ length: 15_000 }, (_, index) => `Gene ${index}`);
  const table = read(`${names}\n${[...names.keys()]}`, { columns: names });
  const reversed = names.map((name) => name.toLowerCase()).reverse();
  assert.deepEqual(table.select(reversed).toArray(), [[...names.keys()].reverse()]);
});

test('text columns keep any text, beside their labels', () => {
  const piece = fc.constantFrom(...',;\t|"\n #\\', 'help', 'é', '😀', '404', '1.5', 'NA', 'Total', 'body');
  const ticket = fc.tuple(fc.string({ unit: piece }), fc.constantFrom('billing', 'bug'));
  const tickets = fc.array(ticket, { minLength: 1 });
  const property = fc.property(tickets, fc.constantFrom(...',;\t'), fc.boolean(), (rows, delimiter, labelFirst) => {
    const quote = (cell) =>
      cell.includes(delimiter) || /["\n]|^\s|\s$/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
    const line = (cells) => (labelFirst ? cells.toReversed() : cells).map(quote).join(delimiter);
    const table = read([['Body', 'label'], ...rows].map(line).join('\r\n'), { text: ['body'], categorical: ['label'] });
    const labels = table.column('label').toArray();
    const found = table.texts.body.map((text, row) => [text, table.categories.label[labels[row]]]);
    assert.deepEqual([table.columns, found], [['label'], rows]);
  });
  fc.assert(property, { seed: 4, numRuns: 500 });
});

test('without quoting, a quote is part of its text', () => {
  const texts = ['"Woven" is the word', '"half', 'a 5" reed"', '"whole"'];
  const content = `text\tlabel\n${texts.map((text, label) => `${text}\t${label}\n`).join('')}`;
  const table = read(content, { text: ['text'], quoted: false });
  assert.deepEqual([table.texts.text, table.column('label').toArray()], [texts, [0, 1, 2, 3]]);
  assert.throws(() => read('text\tlabel\n"half\t1\n', { text: ['text'] }), /pass quoted: false/);
});

test('text columns are apart from the data', () => {
  const content = 'id,from,__proto__,stars\n007,a@b.c,Good,5\n008,d@e.f,,1';
  const table = read(content, { text: ['__proto__', 'id'], columns: ['id', 'stars'] });
  assert.deepEqual(Object.entries(table.texts).flat(2), ['__proto__', 'Good', '', 'id', '007', '008']);
  assert.deepEqual([table.columns, table.data.toArray()], [['stars'], [[5], [1]]]);
  assert.throws(() => table.column('id'), /'id' is a text column/);
  assert.deepEqual(read('text\nOne, two\nThree 4', { text: ['text'] }).data.shape, [2, 0]);
  assert.deepEqual(read('Hi there,1\nBye,0', { text: ['column 1'] }).texts['column 1'], ['Hi there', 'Bye']);
  assert.deepEqual(read('n, t\n1, a \n2," b "', { text: ['t'] }).texts.t, ['a', ' b ']);
  assert.throws(() => read(content, { text: ['id'], categorical: ['id'] }), /in both/);
  const shiftJis = Buffer.from('780a93fa967b', 'hex');
  assert.deepEqual(read(shiftJis, { text: ['x'], encoding: 'shift_jis' }).texts.x, ['日本']);
});

test('categorical columns become sorted codes', () => {
  const table = read('size,__proto__,weight\n1,pear,2\n3,apple,4\n5,pear,6', { categorical: ['__proto__'] });
  assert.deepEqual(Object.entries(table.categories), [['__proto__', ['apple', 'pear']]]);
  assert.deepEqual([table.column('__proto__').dtype, table.column('__proto__').toArray()], ['int64', [1, 0, 1]]);
  assert.deepEqual(table.select(['weight', 'size']).toArray()[1], [4, 3]);
  assert.equal(summary('letter\na\nA', { categorical: { letter: ['b', 'a', 'A'] } }), 'letter | 1 | 2');
  assert.throws(() => table.column('wieght'), /no column is named 'wieght'. There are 'size'/);
});

test('what is ambiguous or not a number is reported with its place', () => {
  for (const [content, cause, options] of [
    ['Title\n\nx,y\n1,2\n\n3,abc', /row 6, column 2 \('y'\): "abc" is not a number/],
    ['x;y\n1.234;5', /row 2, column 1 \('x'\): "1.234" could be 1.234 or 1234/],
    ['x,y\n"1,234",5', /row 2, column 1 .* could be 1234 or 1.234/],
    ['x;y\n1,5;2.5', /row 2, column 2 .*decimal mark ',', as "1,5" in row 2 has/],
    ['x,y\n1,\n2,3', /row 2, column 2 .* missing value/],
    ['x,y\n1,2\n3\n4,5', /row 3 needs a cell for each of 2 columns, got 1/],
    ['x,y\n1,2\n3,4,5\n6,7', /row 3 needs .* got 3/],
    ['x,y\n1,2\n3,"4\n5,6', /row 3 has a quote/],
    ['x,y\ncm,kg\n1,2\n3,4', /row 2, column 1/],
    ['id,2020\n1,2\n3,4', /row 1 could be a header or data/],
    ['0,1,2\n0.5,1.5,2.5', /row 1 could be a header or data/],
    ['x\n1e39', /too large for float32/, { dtype: 'float32' }],
    ['x,x\n1,2', /columns 1 and 2 are each named 'x'/, { columns: ['x'] }],
    ['kind\nred\nRed', /row 3, column 1 .* "Red" is nearly "red"/, { categorical: ['kind'] }],
    ['kind\nred\nblue', /row 3, column 1 .* not among the categories/, { categorical: { kind: ['red'] } }],
    ['name,x\na,1\nb,2\nTotal,3', /row 4 holds totals/, { columns: ['x'] }],
    ['\n\n', /no rows/],
    ['PK\x03\x04', /spreadsheet/],
    [LFS_POINTER, /Git LFS/],
  ]) {
    assert.throws(() => read(content, options), naming(path, cause), JSON.stringify(content));
  }
});
