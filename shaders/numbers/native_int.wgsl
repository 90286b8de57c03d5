// Takes the place of the slow functions in words.wgsl, on an adapter that has 64-bit integers.

fn whole_product(a: u32, b: u32) -> Int { return int_from_native(u64(a) * u64(b)); }

fn unsigned_divide(a: Int, b: Int) -> Division {
  return Division(int_from_native(native(a) / native(b)), int_from_native(native(a) % native(b)));
}
