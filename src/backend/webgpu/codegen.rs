//! Writes a shader from its [`ShaderSpec`]: bindings, parameters, and the functions that reach arrays of any dtype.

use super::discovery::Choice;
use super::launch::TABLE_ROWS;
use super::link::link;
use super::spec::{Access, Declaration, Name, ShaderSpec, source};
use crate::error::Result;
use crate::tensor::DType;
use wgpu::Features;

pub fn shader(spec: &ShaderSpec, choice: &Choice) -> Result<String> {
    let has = |feature| choice.features.contains(feature);
    let uses = |dtype| spec.number == dtype || spec.bindings.iter().any(|binding| binding.0 == dtype);
    ensure!(
        !uses(DType::F64) || has(Features::SHADER_F64),
        "needs float64, which the WebGPU adapter {} lacks. Convert to float32 on the CPU, before moving it",
        choice.info.name
    );
    let bindings: Vec<_> = (0..spec.bindings.len()).map(|index| Binding::new(spec, index, choice.features)).collect();
    let mut own: Vec<_> = bindings.iter().map(Binding::declaration).collect();
    own.extend([parameters(spec), work(spec, choice)]);
    own.extend(spec.parts.iter().map(|part| definition(part, spec.number, &bindings)));

    let number = match spec.number {
        DType::F32 => source!("numbers/float32.wgsl", "numbers/real.wgsl", "numbers/functions.wgsl"),
        DType::F64 => source!("numbers/float64.wgsl", "numbers/real.wgsl", "numbers/functions.wgsl"),
        _ => source!("numbers/int64.wgsl"),
    };
    let native = if has(Features::SHADER_INT64) { source!("numbers/native_int.wgsl").text } else { "" };
    let shared = source!("numbers/words.wgsl", "prelude.wgsl").text;
    let extensions = [
        (uses(DType::F16) && has(Features::SHADER_F16), "f16"),
        (uses(DType::F64), "wgpu_f64"),
        (spec.parts.iter().any(|part| matches!(part, Declaration::Matrices { .. })), "wgpu_cooperative_matrix"),
    ];
    let enables: String =
        extensions.iter().filter(|(is_used, _)| *is_used).map(|(_, name)| format!("enable {name};\n")).collect();
    Ok(enables + &link(&[&own.join("\n"), spec.source.text, number.text, native, shared]))
}

fn parameters(spec: &ShaderSpec) -> String {
    let field = |part: &Declaration| match part {
        Declaration::Parameter(name, suffix, kind) => format!("  {name}{suffix}: {kind},\n"),
        _ => String::new(),
    };
    let fields: String = spec.parts.iter().map(field).collect();
    format!(
        "struct Parameters {{\n{fields}  walk_table: array<vec4u, {TABLE_ROWS}>,\n}}\n\
         @group(0) @binding(0) var<uniform> p: Parameters;"
    )
}

fn work(spec: &ShaderSpec, choice: &Choice) -> String {
    let call = match spec.is_cooperative {
        true => format!("{}(group, thread);", spec.entry),
        false => format!("let item = group * THREADS + thread; if item < p.items {{ {}(item); }}", spec.entry),
    };
    let check = if choice.is_software() { "check_loops();" } else { "" };
    format!("const IS_SOFTWARE = {};\nfn work(group: u32, thread: u32) {{ {call} {check} }}", choice.is_software())
}

fn definition(part: &Declaration, number: DType, bindings: &[Binding]) -> String {
    match *part {
        Declaration::Flag(name, holds) => format!("const {name} = {holds};"),
        Declaration::Constant(name, value) => format!("const {name} = {value}u;"),
        Declaration::Matrices { operands, side } => {
            let (operand, matrix) =
                (if operands == DType::F16 { "f16" } else { "f32" }, format!("coop_mat{side}x{side}"));
            format!(
                "const UNIT = {side}u;\nalias Operand = {operand};\nalias LeftMatrix = {matrix}<{operand}, A>;\n\
                 alias RightMatrix = {matrix}<{operand}, B>;\nalias SumMatrix = {matrix}<f32, C>;"
            )
        }
        Declaration::Parameter(..) => String::new(),
        Declaration::Array { name, binding, holds_indices } => {
            accessors(name, binding.map(|i| &bindings[i]), holds_indices)
        }
        Declaration::StridedLoop { name, tracks } => walk(name, tracks),
        Declaration::Program { program, ref tracks, position } => {
            let input = |index: usize| match tracks[index] {
                Some(track) => format!("input{index}(at[{track}])"),
                None => format!("from_words(p.scalar{index})"),
            };
            let (body, count) = (program.to_wgsl(number, input, &format!("at[{position}]")), program.outputs.len());
            format!("fn evaluate(at: array<u32, TRACKS>) -> array<Number, {count}> {{\n{body}}}")
        }
        Declaration::Results(count) => {
            let stores: String = (0..count).map(|i| format!(" set_output{i}(at[{i}], results[{i}]);")).collect();
            format!("fn store_results(at: array<u32, TRACKS>, results: array<Number, {count}>) {{{stores} }}")
        }
    }
}

fn walk(name: &str, tracks: usize) -> String {
    let each =
        |term: &dyn Fn(usize) -> String| (0..tracks).map(|i| format!(" at[{i}] += {};", term(i))).collect::<String>();
    let inner = each(&|track| format!("rest % size * p.walk_table[row + {}u][{}]", (track + 1) / 4, (track + 1) % 4));
    let (outermost, rows) = (each(&|track| format!("rest * p.{name}{track}_stride")), (tracks + 1).div_ceil(4));
    format!(
        "fn {name}(step: u32) -> array<u32, {tracks}> {{
  var at: array<u32, {tracks}>;
  var rest = step;
  for (var row = p.{name}_rows.x; row < p.{name}_rows.y; row += {rows}u) {{
    let size = p.walk_table[row].x;{inner}
    rest /= size;
  }}
 {outermost}
  return at;
}}"
    )
}

fn accessors(name: Name, binding: Option<&Binding>, holds_indices: bool) -> String {
    let kind = if holds_indices { "Int" } else { "Number" };
    let (load, store, add) = match binding {
        Some(binding) => (binding.load(holds_indices), binding.store(holds_indices), binding.add()),
        None => (format!("{kind}()"), String::new(), String::new()),
    };
    let element_index = format!("let i = p.{name}_offset + at;");
    let four = match binding.filter(|binding| binding.access == Access::ReadFours) {
        // With no branch, several loads can be under way at once.
        Some(binding) => format!(
            "let i = select(0u, p.{name}_offset + at, count > 0u); \
             four = select(four, {}, vec4(0u, 1u, 2u, 3u) < vec4(count));",
            binding.load_four()
        ),
        None => (0..4).map(|i| format!("if count > {i}u {{ four[{i}] = {name}(at + {i}u * step); }} ")).collect(),
    };
    format!(
        "const has_{name} = {};\n\
         fn {name}_four(at: u32, step: u32, count: u32) -> vec4f {{ var four = vec4f(); {four} return four; }}\n\
         fn {name}(at: u32) -> {kind} {{ {element_index} return {load}; }}\n\
         fn set_{name}(at: u32, value: {kind}) {{ {element_index} {store} }}\n\
         fn add_to_{name}(at: u32, value: {kind}) {{ {element_index} {add} }}",
        binding.is_some()
    )
}

/// A storage buffer. Its expressions are in terms of `i`, an element's index, and `value`.
struct Binding {
    name: String,
    index: usize,
    dtype: DType,
    access: Access,
    element: &'static str,
}

impl Binding {
    fn new(spec: &ShaderSpec, index: usize, features: Features) -> Binding {
        let (dtype, access) = spec.bindings[index];
        let element = match (dtype, access) {
            (DType::F32, Access::ReadFours) => "vec4f",
            (DType::F16, Access::ReadFours) if features.contains(Features::SHADER_F16) => "vec4<f16>",
            (_, Access::ReadFours) => "vec2u",
            (DType::F32, Access::Add) if features.contains(Features::SHADER_FLOAT32_ATOMIC) => "atomic<f32>",
            (_, Access::Add) => "atomic<u32>",
            (DType::F16, _) if features.contains(Features::SHADER_F16) => "f16",
            (DType::F32, _) => "f32",
            (DType::F64, _) => "f64",
            (DType::I64, _) => "vec2u",
            // Neighbouring elements share a word, and other threads write those.
            (_, Access::Write) if dtype.bytes() < 4 => "atomic<u32>",
            _ => "u32",
        };
        let name = if spec.fault_binding == Some(index) { "fault".into() } else { format!("buffer{index}") };
        Binding { name, index, dtype, access, element }
    }

    fn declaration(&self) -> String {
        let Binding { name, index, element, .. } = self;
        let mode = if self.access.writes() { "read_write" } else { "read" };
        format!("@group(0) @binding({}) var<storage, {mode}> {name}: array<{element}>;", index + 1)
    }

    /// For an element smaller than a word: its word, where it starts in that, and a mask of its width.
    fn packing(&self) -> Option<(String, String, u32)> {
        let (bits, count) = (8 * self.dtype.bytes(), 4 / self.dtype.bytes());
        (count > 1 && self.element != "f16")
            .then(|| (format!("{}[i / {count}u]", self.name), format!("(i % {count}u * {bits}u)"), (1 << bits) - 1))
    }

    /// The four that element `i` is among.
    fn load_four(&self) -> String {
        let convert = match (self.element, self.dtype) {
            ("vec2u", DType::F16) => "four_from_float16",
            ("vec2u", _) => "four_from_bfloat16",
            _ => "vec4f",
        };
        format!("{convert}({}[i / 4u])", self.name)
    }

    fn load(&self, as_int: bool) -> String {
        if self.access == Access::ReadFours {
            return format!("{}[i % 4u]", self.load_four());
        }
        let stored = match self.packing() {
            Some((word, shift, mask)) if self.access == Access::Read => format!("(({word} >> {shift}) & {mask}u)"),
            Some((word, shift, mask)) => format!("((atomicLoad(&{word}) >> {shift}) & {mask}u)"),
            None => format!("{}[i]", self.name),
        };
        let from_int = if as_int { "" } else { "from_int" };
        match self.dtype {
            DType::Bool => format!("truth({stored} != 0u)"),
            DType::U8 => format!("{from_int}(Int({stored}, 0u))"),
            DType::I32 => format!("{from_int}(int_from_i32(bitcast<i32>({stored})))"),
            DType::I64 => format!("{from_int}({stored})"),
            DType::F16 if self.element == "f16" => format!("from_f32(f32({stored}))"),
            DType::F16 => format!("from_f32(from_float16({stored}))"),
            DType::BF16 => format!("from_f32(bitcast<f32>({stored} << 16u))"),
            DType::F32 => format!("from_f32({stored})"),
            DType::F64 => format!("from_f64({stored})"),
        }
    }

    fn store(&self, as_int: bool) -> String {
        let stored = match self.dtype {
            DType::I32 if as_int => "value.x",
            DType::I64 if as_int => "value",
            DType::Bool => "u32(is_true(value))",
            DType::U8 => "(to_int(value).x & 255u)",
            DType::I32 => "to_int32(value)",
            DType::I64 => "to_int(value)",
            DType::F16 if self.element == "f16" => "f16(from_float16(to_float16(to_f32(value))))",
            DType::F16 => "to_float16(to_f32(value))",
            DType::BF16 => "to_bfloat16(to_f32(value))",
            DType::F32 => "to_f32(value)",
            DType::F64 => "to_f64(value)",
        };
        match self.packing() {
            _ if !self.access.writes() => String::new(),
            Some((word, shift, mask)) => {
                format!("atomicAnd(&{word}, ~({mask}u << {shift})); atomicOr(&{word}, {stored} << {shift});")
            }
            None => format!("{}[i] = {stored};", self.name),
        }
    }

    fn add(&self) -> String {
        let name = &self.name;
        match self.dtype {
            DType::F32 if self.element == "atomic<f32>" => format!("atomicAdd(&{name}[i], value);"),
            DType::F32 => format!(
                "loop {{ let old = atomicLoad(&{name}[i]); \
                 if atomicCompareExchangeWeak(&{name}[i], old, bitcast<u32>(bitcast<f32>(old) + value)).exchanged {{ break; }} }}"
            ),
            // The thread whose addition wraps the low word adds the carry, so the total is right in any order.
            DType::I64 => format!(
                "let old = atomicAdd(&{name}[2u * i], value.x); atomicAdd(&{name}[2u * i + 1u], int_add(Int(old, 0u), value).y);"
            ),
            _ => format!("atomicAdd(&{name}[i], value.x);"),
        }
    }
}
