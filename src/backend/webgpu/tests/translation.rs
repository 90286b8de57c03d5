//! Translates every shader as wgpu would for the GPUs that the tests cannot reach. If WEFT_TEST_HLSL_FOLDER is set,
//! the HLSL is left there for DXC.
//!
//! The real kernels are run on a device that claims another adapter's features, and only notes what it would compile.

use super::case::Case;
use super::{Bench, at_baseline, fast_cases, other_cases};
use crate::backend::Kernel;
use crate::backend::webgpu::codegen;
use crate::backend::webgpu::discovery::MatrixUnit;
use crate::backend::webgpu::spec::{Declaration, ShaderSpec};
use crate::tensor::DType;
use naga::back::{hlsl, msl, spv};
use naga::valid::{ModuleInfo, ValidationFlags};
use naga::{Module, ResourceBinding};
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::hash::BuildHasher;
use std::path::Path;
use wgpu::{Backend, Features};

type Outcome = Result<(), Box<dyn Error>>;

struct Adapter {
    backend: Backend,
    features: Features,
    matrix_units: Vec<MatrixUnit>,
}

/// The least and the most that Metal and DirectX 12 offer, and what lavapipe lacks of Vulkan.
fn adapters() -> [Adapter; 5] {
    let common = Features::SHADER_F16 | Features::SHADER_INT64 | Features::SUBGROUP;
    let rich = common | Features::SHADER_FLOAT32_ATOMIC | Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
    let units = |dtypes: &[DType], side| dtypes.iter().map(|&operands| MatrixUnit { operands, side }).collect();
    [
        (Backend::Metal, Features::empty(), vec![]),
        (Backend::Metal, rich, units(&[DType::F32, DType::F16], 8)),
        (Backend::Dx12, Features::empty(), vec![]),
        (Backend::Dx12, common, vec![]),
        (Backend::Vulkan, rich | Features::SHADER_F64, units(&[DType::F16], 16)),
    ]
    .map(|(backend, features, matrix_units)| Adapter { backend, features, matrix_units })
}

/// Each shader that the adapter would be given, with its spec.
fn shaders(adapter: &Adapter, cases: &[Case]) -> BTreeMap<String, ShaderSpec> {
    let bench = Bench::with(at_baseline, |choice| {
        (choice.features, choice.matrix_units) = (adapter.features, adapter.matrix_units.clone());
        choice.info.device_type = wgpu::DeviceType::DiscreteGpu;
    });
    let gpu = bench.gpu();
    gpu.rehearsed.replace(Some(Default::default()));
    for case in cases {
        let is_double = matches!(case.kernel, Kernel::Map(map) if map.compute == DType::F64)
            || case.inputs.iter().flatten().any(|x| x.dtype() == DType::F64);
        if !is_double || adapter.features.contains(Features::SHADER_F64) {
            case.run(&bench.device);
        }
    }
    gpu.submit(|_| {}).unwrap();
    gpu.rehearsed.take().unwrap().into_iter().map(|spec| (codegen::shader(&spec, gpu.choice).unwrap(), spec)).collect()
}

fn translate(adapter: &Adapter, source: &str, spec: &ShaderSpec) -> Outcome {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let mut validator =
        wgpu_naga_bridge::create_validator(adapter.features, wgpu::DownlevelFlags::compliant(), ValidationFlags::all());
    let info = validator.validate(&module).map_err(|error| error.emit_to_string(source))?;
    match adapter.backend {
        Backend::Metal => to_msl(&module, &info, spec, adapter.features),
        Backend::Dx12 => to_hlsl(&module, &info, spec, adapter.features),
        _ => Ok(spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None)
            .map(drop)?),
    }
}

/// The parameters, and then the buffers, each with whether it is written.
fn bindings(spec: &ShaderSpec) -> impl Iterator<Item = (ResourceBinding, bool)> {
    let are_written = [false].into_iter().chain(spec.bindings.iter().map(|(_, access)| access.writes()));
    (0..).map(|binding| ResourceBinding { group: 0, binding }).zip(are_written)
}

fn to_msl(module: &Module, info: &ModuleInfo, spec: &ShaderSpec, features: Features) -> Outcome {
    let slot = |(place, mutable): (ResourceBinding, bool)| {
        (place, msl::BindTarget { buffer: Some(place.binding as u8), mutable, ..Default::default() })
    };
    let resources = msl::EntryPointResources {
        resources: bindings(spec).map(slot).collect(),
        sizes_buffer: Some(spec.bindings.len() as u8 + 1),
        ..Default::default()
    };
    let options = msl::Options {
        // Those of macOS 11 and macOS 13.
        lang_version: if features.is_empty() { (2, 3) } else { (3, 0) },
        per_entry_point_map: [("main".into(), resources)].into(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let (text, translation) = msl::write_string(module, info, &options, &Default::default())?;
    check_definitions(&text)?;
    Ok(translation.entry_point_names[0].clone().map(drop)?)
}

fn to_hlsl(module: &Module, info: &ModuleInfo, spec: &ShaderSpec, features: Features) -> Outcome {
    let register = |(place, _): (ResourceBinding, bool)| {
        (place, hlsl::BindTarget { register: place.binding, ..Default::default() })
    };
    let options = hlsl::Options {
        shader_model: if features.is_empty() { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V6_6 },
        binding_map: bindings(spec).map(register).collect(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut text = String::new();
    let reflection = hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None)?;
    let entry = reflection.entry_point_names[0].clone()?;
    check_definitions(&text)?;

    let Some(folder) = std::env::var_os("WEFT_TEST_HLSL_FOLDER") else { return Ok(()) };
    let halves = if features.contains(Features::SHADER_F16) { " -enable-16bit-types" } else { "" };
    // These are wgpu's arguments to DXC.
    let text =
        format!("// -E {entry} -T cs_{} -HV 2018 -no-warnings -Ges{halves}\n{text}", options.shader_model.to_str());
    let name = format!("{}-{:08x}.hlsl", spec.entry, rustc_hash::FxBuildHasher.hash_one(&text) as u32);
    Ok(std::fs::write(Path::new(&folder).join(name), text)?)
}

/// naga has been known to write a helper function twice, which otherwise only a compiler would notice.
fn check_definitions(text: &str) -> Outcome {
    let mut seen = BTreeSet::new();
    let mut heads = text.lines().filter(|line| line.starts_with(char::is_alphabetic) && line.ends_with(") {"));
    heads.find(|head| !seen.insert(*head)).map_or(Ok(()), |head| Err(format!("{head} comes twice").into()))
}

fn functions_in(source: &str) -> impl Iterator<Item = String> {
    let code = source.lines().filter(|line| !line.starts_with("//"));
    code.filter_map(|line| Some(line.split_once("fn ")?.1.split_once('(')?.0.into()))
}

fn functions_under(path: &Path) -> Vec<String> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| functions_under(&entry.unwrap().path())).collect(),
        Err(_) => functions_in(&std::fs::read_to_string(path).unwrap()).collect(),
    }
}

#[test]
fn every_shader_translates_for_metal_and_directx() {
    let cases = [
        fast_cases::vector_products(),
        fast_cases::wide_products(),
        [DType::F32, DType::F16, DType::BF16].into_iter().flat_map(fast_cases::cooperative_products).collect(),
        fast_cases::quantized_products(),
        fast_cases::few_queries(),
        fast_cases::cached_steps(),
        fast_cases::channel_norms(),
        other_cases::all(&DType::ALL),
    ];
    let cases: Vec<_> = cases.into_iter().flatten().collect();
    // Only a software adapter has this one, and lavapipe runs it.
    let (mut functions, mut flags) = (BTreeSet::from(["check_loops".to_string()]), BTreeSet::new());
    for adapter in adapters() {
        let shaders = shaders(&adapter, &cases);
        println!("{} shaders for {:?}", shaders.len(), adapter.backend);
        for (source, spec) in shaders {
            if let Err(error) = translate(&adapter, &source, &spec) {
                panic!("{} of {} fails on {:?}: {error}", spec.entry, spec.source.name, adapter.backend);
            }
            functions.extend(functions_in(&source));
            flags.extend(spec.parts.iter().filter_map(|part| match *part {
                Declaration::Flag(name, holds) => Some((name, holds)),
                _ => None,
            }));
        }
    }
    let mut missed = functions_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("shaders"));
    missed.retain(|name| !functions.contains(name));
    missed.extend(flags.iter().filter(|&&(name, holds)| !flags.contains(&(name, !holds))).map(|flag| flag.0.into()));
    assert!(missed.is_empty(), "no case reaches these functions, or sets these flags both ways: {missed:?}");
}
