//! What the routines need of float32 and float64.

use crate::fourier::Plan;
use std::cell::RefCell;
use std::sync::Arc;
use std::thread::LocalKey;

type Plans<T> = RefCell<Vec<Arc<Plan<T>>>>;

pub trait Real: faer::traits::RealField + rustfft::FftNum + bytemuck::Pod + Into<f64> {
    /// From 1 to the next number.
    const GAP: f64;
    /// Up to this norm, the exponential's series has converged by its 16th power.
    const SERIES_REACH: f64;

    fn rounded(value: f64) -> Self;

    /// This thread's plans for Fourier transforms, the latest first.
    fn plans() -> &'static LocalKey<Plans<Self>>;
}

macro_rules! real {
    ($type:ty, $reach:literal) => {
        impl Real for $type {
            const GAP: f64 = <$type>::EPSILON as f64;
            const SERIES_REACH: f64 = $reach;

            #[inline]
            fn rounded(value: f64) -> Self {
                value as $type
            }

            fn plans() -> &'static LocalKey<Plans<Self>> {
                thread_local!(static PLANS: Plans<$type> = const { RefCell::new(Vec::new()) });
                &PLANS
            }
        }
    };
}

real!(f32, 1.5);
real!(f64, 0.75);
