// What comes before attention over a cache: it finds each row's text, turns the new heads, and stores them.

// Writes a row's `Text`, which is empty if it would not lie inside the cache. So no later shader need check.
fn locate_text(row: u32) {
  let lane = select(Int(row, 0u), lanes(row), has_lanes);
  let end = ends(row);
  let count = select(Int(p.time, 0u), counts(row), has_counts);
  let fits = check_range(OUT_OF_RANGE, lane, p.lane_count)
    && check_range(OUT_OF_RANGE, int_subtract(end, INT_ONE), p.capacity)
    && check_range(OUT_OF_RANGE, int_subtract(count, INT_ONE), min(p.time, end.x));
  set_texts(3u * row, select(Int(), lane, fits));
  set_texts(3u * row + 1u, select(Int(), end, fits));
  set_texts(3u * row + 2u, select(Int(), count, fits));
}

// The row, head, token and feature of an element of `x`.
fn position_of(item: u32) -> vec4u {
  let token = item / p.shape.w;
  return vec4(token / p.shape.z / p.shape.y, token / p.shape.z % p.shape.y, token % p.shape.z, item % p.shape.w);
}

// The rotary embedding pairs each feature with the one half a head away. The sines carry their signs.
fn turned(at: vec4u) -> f32 {
  let own = x(dot(at, p.x_strides));
  if !has_cosines { return own; }
  let partner = x(dot(vec4(at.xyz, (at.w + p.shape.w / 2u) % p.shape.w), p.x_strides));
  let angle = ((at.x + 1u) * p.time - p.shape.z + at.z) * p.shape.w + at.w;
  return own * cosines(angle) + partner * sines(angle);
}

fn turn_queries(item: u32) { set_out(item, turned(position_of(item))); }

// `x` holds the new keys.
fn append(item: u32) {
  let at = position_of(item);
  let own = text_of(at.x);
  let from_end = p.time - at.z;
  if from_end > own.count { return; }
  let place = dot(vec4(own.lane, at.y, own.end - from_end, at.w), p.keys_strides);
  set_keys(place, turned(at));
  set_values(place, v(dot(at, p.v_strides)));
}
