//! Has the real cuDNN match our graphs and compile plans for GPUs that it is only told about. Nothing runs.

use super::conv::{ConvPass, run_with};
use super::descriptor::Descriptor;
use super::plan::Hardware;
use super::{BoundTensor, GraphKind, PlanKey, attention};
use crate::backend::cuda::libraries::{CUBLASLT, CUDNN, NVRTC};
use crate::backend::{Array, Attention, Device, Settings, Window};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use cudarc::cudnn::sys::{cudnnBackendAttributeName_t::*, cudnnBackendDescriptorType_t::*};
use std::process::{self, Command};
use std::{env, fs};

struct Model {
    capability: u32,
    multiprocessors: u32,
    shared_kib: u32,
}

const A100: Model = Model { capability: 80, multiprocessors: 108, shared_kib: 163 };
const H100: Model = Model { capability: 90, multiprocessors: 132, shared_kib: 227 };

impl Model {
    fn describe(&self) -> Descriptor {
        for library in [&NVRTC, &CUBLASLT, &CUDNN] {
            library.load().unwrap();
        }
        let json = format!(
            r#"{{"deviceVer":{},"multiProcessorCount":{},"maxSharedMemoryPerBlockOptin":{},"warpSize":32,
            "maxSharedMemoryPerBlock":49152,"oversizedSharedMemoryPerBlock":0,"reservedSharedMemoryPerBlock":1024,
            "maxRegistersPerSM":65536,"maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,
            "regsPerBlock":65536,"totalGlobalMem":80000000000,"smClockRateKHz":1500000,"memClockRateKHz":2000000,
            "l2CacheSize":41943040,"maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],
            "smCountOrigin":0,"memoryBusWidth":5120,"supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,
            "cudaDeviceId":0,"driverVer":13000,"deviceName":"described"}}"#,
            self.capability * 10,
            self.multiprocessors,
            self.shared_kib * 1024
        );
        let blank = Descriptor::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR).unwrap();
        blank.with_all(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json.as_bytes()).unwrap().finish().unwrap()
    }

    /// Stands in for running: it panics unless cuDNN makes a plan.
    fn planner(&self) -> impl Fn(GraphKind, &[Option<BoundTensor>]) -> Result<bool> {
        let (gpu, capability) = (self.describe(), self.capability);
        move |graph_kind, operands| {
            let plan_key = PlanKey::new(graph_kind, operands);
            let outcome = plan_key.plan(Hardware::Described(gpu.link())).map(|plan| plan.is_some());
            assert!(matches!(outcome, Ok(true)), "sm_{capability} gave {outcome:?} for {plan_key:?}");
            Ok(true)
        }
    }
}

fn array(shape: [usize; 4], order: [usize; 4], dtype: DType) -> Array {
    Array::with_layout(Layout::dense(&shape, order.into_iter()), dtype, &Device::cpu()).unwrap()
}

fn plan_attention(model: &Model, dtype: DType, causal: bool, [key_heads, queries, keys, features]: [usize; 4]) {
    let heads = |count, length| array([2, count, length, features], [0, 2, 1, 3], dtype);
    let (q, k, run) = (&heads(4, queries), &heads(key_heads, keys), &model.planner());
    let log_sums = &Array::empty(&[2, 4, queries], DType::F32, &Device::cpu()).unwrap();
    let options = &Attention { scale: 0.125, causal, dropout: None };
    assert!(attention::forward_with(run, options, [q, k, k], q, log_sums).unwrap());
    assert!(attention::backward_with(run, options, [q, k, k], [q, q, log_sums], [q, k, k]).unwrap());
}

/// cuDNN links to the driver's library, so the test called `name` runs again in a process that has a stand-in for it.
fn with_stand_in_driver(name: &str, test: fn()) {
    const MARK: &str = "WEFT_TEST_HAS_STAND_IN";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let folder = env::temp_dir().join(format!("weft-{name}-{}", process::id()));
    fs::create_dir(&folder).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/__test__/programs/driver-stand-in.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(folder.join("libcuda.so.1")).status();
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let search = env::join_paths([folder.clone()].into_iter().chain(env::split_paths(&inherited))).unwrap();
    let run =
        Command::new(env::current_exe().unwrap()).arg(name).env(MARK, "1").env("LD_LIBRARY_PATH", search).output();
    fs::remove_dir_all(&folder).unwrap();
    assert!(built.unwrap().success());
    let report = String::from_utf8(run.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn plans_attention() {
    with_stand_in_driver("plans_attention", || {
        for model in [A100, H100] {
            plan_attention(&model, DType::BF16, true, [4, 256, 256, 64]);
            // Grouped queries, and keys that overhang a block.
            plan_attention(&model, DType::F16, true, [2, 100, 100, 128]);
            plan_attention(&model, DType::BF16, false, [1, 70, 197, 8]);
        }
        Settings { deterministic: true, allow_tf32: false }.make_current();
        plan_attention(&H100, DType::BF16, true, [4, 256, 256, 64]);
    });
}

#[test]
fn plans_convolutions() {
    with_stand_in_driver("plans_convolutions", plan_convolutions);
}

fn plan_convolutions() {
    let cases = [(DType::F32, 1, 1, 1, false), (DType::BF16, 64, 1, 2, false), (DType::F16, 32, 4, 1, true)];
    for model in [A100, H100] {
        for (dtype, channels, groups, stride, deterministic) in cases {
            Settings { deterministic, allow_tf32: false }.make_current();
            let window = Window { size: [3; 2], stride: [stride; 2], padding: [1; 2], dilation: [1; 2] };
            let x = array([8, 28, 28, channels], [0, 1, 2, 3], dtype);
            let weight = array([32, channels / groups, 3, 3], [0, 2, 3, 1], dtype);
            let y = array([8, 28 / stride, 28 / stride, 32], [0, 1, 2, 3], dtype);
            for pass in [ConvPass::Forward, ConvPass::BackwardInput, ConvPass::BackwardWeight] {
                assert!(run_with(&model.planner(), pass, &window, [&x, &weight, &y]).unwrap());
            }
        }
    }
}

#[test]
fn leaves_uneven_padding_to_our_own_kernel() {
    let window = Window { size: [2; 2], stride: [1; 2], padding: [0; 2], dilation: [1; 2] };
    let [images, weight] = [[1, 5, 5, 8], [8, 8, 2, 2]].map(|shape| array(shape, [0, 1, 2, 3], DType::F32));
    assert!(!run_with(&|_, _| Ok(true), ConvPass::Forward, &window, [&images, &weight, &images]).unwrap());
}
