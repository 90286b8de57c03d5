// What every way of multiplying matrices shares. A kernel defines `left`, `right` and `put`.
//
// There are `p.products` products. A long inner dim is cut into bands, whose sums go to `partials` for `add_bands`.

// A workgroup's part of the work: its tile's first row and column, and its band of the inner dim.
struct Place { product: u32, band: u32, corner: vec2u, first: u32, end: u32 }

fn place_of(group: u32, tile_size: vec2u, whole_size: vec2u) -> Place {
  let tiles = (whole_size + tile_size - 1u) / tile_size;
  let corner = vec2(group / tiles.y % tiles.x, group % tiles.y) * tile_size;
  let stack = group / (tiles.x * tiles.y);
  let band = stack / p.products;
  return Place(stack % p.products, band, corner, band * p.band_length, min((band + 1u) * p.band_length, p.depth));
}

// Tiles may overhang, so `at` may lie outside the result.
fn store_sum(place: Place, at: vec2u, sum: f32) {
  if at.x >= p.rows || at.y >= p.columns { return; }
  if has_partials {
    set_partials(((place.band * p.products + place.product) * p.rows + at.x) * p.columns + at.y, sum);
  } else {
    put(place.product, at.x, at.y, sum);
  }
}

// `tile[j][i]` belongs to element i of `rows` and element j of `columns`.
fn plus_outer(tile: mat4x4f, rows: vec4f, columns: vec4f) -> mat4x4f {
  return mat4x4f(tile[0] + rows * columns.x, tile[1] + rows * columns.y, tile[2] + rows * columns.z, tile[3] + rows * columns.w);
}

// Its rows and its columns are `apart` from each other in the result.
fn store_tile(place: Place, corner: vec2u, apart: u32, tile: mat4x4f) {
  for (var i = 0u; i < not_unrolled(16u); i++) {
    store_sum(place, place.corner + corner + vec2(i / 4u, i % 4u) * apart, tile[i % 4u][i / 4u]);
  }
}

fn put_item(item: u32, value: Number) {
  put(item / p.columns / p.rows, item / p.columns % p.rows, item % p.columns, value);
}

fn add_bands(item: u32) {
  var total = Number();
  for (var band = 0u; band < p.bands; band++) { total = Add(total, partials(band * p.items + item)); }
  put_item(item, total);
}

// For int64, float64 and tiny matrices: a thread for each band of each result.
fn multiply_plainly(item: u32) {
  let count = p.items / p.bands;
  let band = item / count;
  let product = item % count / p.columns / p.rows;
  var total = Number();
  for (var k = band * p.band_length; k < min((band + 1u) * p.band_length, p.depth); k++) {
    total = Add(total, Mul(left(product, item / p.columns % p.rows, k), right(product, k, item % p.columns)));
  }
  if has_partials { set_partials(item, total); } else { put_item(item, total); }
}
