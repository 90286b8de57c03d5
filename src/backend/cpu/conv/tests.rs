use crate::backend::cpu::testing::{Random, check_everywhere, positions, unwritten, values};
use crate::backend::{Kernel, Window, dispatch};
use crate::tensor::DType;

/// Checks all three kernels against the definition. `channels` are in and out, per group.
fn check(random: &mut Random, [n, h, w]: [usize; 3], channels: [usize; 2], groups: usize, window: Window) {
    let ([ins, outs], Window { size: [kh, kw], stride, padding, dilation }) = (channels, window);
    // Padding after the last element is whatever the output's size implies.
    let [oh, ow] = [0, 1].map(|axis| {
        let padded = [h, w][axis] + padding[axis] + random.below(2 * padding[axis] + 1);
        padded.saturating_sub((window.size[axis] - 1) * dilation[axis] + 1) / stride[axis] + 1
    });
    let shapes =
        [&[n, h, w, groups * ins][..], &[groups * outs, ins, kh, kw], &[groups * outs], &[n, oh, ow, groups * outs]];
    let arrays = shapes.map(|shape| random.array(shape, DType::F32));
    let (with_bias, wanted) = (random.flip(), random.pick(&[[true, true], [true, true], [true, false], [false, true]]));

    let [x, weight, bias, dy] = arrays.each_ref().map(values);
    let [mut dx, mut dweight, mut dbias, mut y] = [&x, &weight, &bias, &dy].map(|like| vec![0.0; like.len()]);
    for (at_y, [image, oy, ox, out]) in positions([n, oh, ow, groups * outs]).enumerate() {
        y[at_y] = if with_bias { bias[out] } else { 0.0 };
        dbias[out] += dy[at_y];
        for [ky, kx] in positions([kh, kw]) {
            let iy = (oy * stride[0] + ky * dilation[0]).wrapping_sub(padding[0]);
            let ix = (ox * stride[1] + kx * dilation[1]).wrapping_sub(padding[1]);
            for input in (0..ins).filter(|_| iy < h && ix < w) {
                let at_x = (((image * h + iy) * w + ix) * groups + out / outs) * ins + input;
                let at_weight = ((out * ins + input) * kh + ky) * kw + kx;
                y[at_y] += x[at_x] * weight[at_weight];
                dx[at_x] += dy[at_y] * weight[at_weight];
                dweight[at_weight] += dy[at_y] * x[at_x];
            }
        }
    }
    let expected = [Some(&y[..]), Some(&dx), wanted[0].then_some(&dweight), wanted[1].then_some(&dbias)];
    let expected: Vec<_> = expected.into_iter().flatten().collect();

    let [x, weight, bias, dy] = &arrays;
    check_everywhere(&format!("{shapes:?} {window:?}"), &expected, 5e-4, || {
        let [dx, dweight, dbias, y] = shapes.map(unwritten);
        let (dweight, dbias) = (wanted[0].then_some(dweight), wanted[1].then_some(dbias));
        let inputs = [x.into(), weight.into(), with_bias.then_some(bias).into()];
        dispatch(&Kernel::Conv { window, groups }, &inputs, &[Some(&y)]).unwrap();
        dispatch(&Kernel::ConvBackwardInput { window, groups }, &[dy.into(), weight.into()], &[Some(&dx)]).unwrap();
        let outputs = [dweight.as_ref(), dbias.as_ref()];
        dispatch(&Kernel::ConvBackwardWeight { window, groups }, &[dy.into(), x.into()], &outputs).unwrap();
        [Some(y), Some(dx), dweight, dbias].into_iter().flatten().collect()
    });
}

fn square(size: usize, stride: usize) -> Window {
    Window { size: [size; 2], stride: [stride; 2], padding: [size / 2; 2], dilation: [1; 2] }
}

#[test]
fn any_window_matches_the_definition() {
    let random = &mut Random(0);
    for _ in 0..600 {
        let mut pair = |choices: &[usize]| [random.pick(choices), random.pick(choices)];
        let (size, stride) = (pair(&[1, 2, 3, 3, 5]), pair(&[1, 1, 2, 3, 4]));
        let window = Window { size, stride, padding: pair(&[0, 1, 2, 6]), dilation: pair(&[1, 1, 2, 3]) };
        let channels = pair(&[1, 1, 2, 3, 8, 17]);
        let groups = if channels == [1, 1] { random.pick(&[1, 2, 16, 21, 70]) } else { random.pick(&[1, 1, 2, 3]) };
        let images = [1 + random.below(3), 1 + random.below(10), 1 + random.below(12)];
        check(random, images, channels, groups, window);
    }
}

#[test]
fn large_operands_match_across_blocks_and_threads() {
    let random = &mut Random(1 << 32);
    check(random, [12, 14, 14], [32, 64], 1, square(3, 1));
    check(random, [4, 13, 17], [80, 16], 1, Window { padding: [0, 3], ..square(3, 1) });
    check(random, [1, 47, 50], [16, 80], 1, square(3, 1));
    check(random, [5, 28, 28], [1, 32], 1, square(3, 1));
    check(random, [2, 70, 71], [3, 20], 1, square(7, 2));
    check(random, [3, 5, 5], [150, 170], 1, square(3, 1));
    check(random, [1, 4, 4], [600, 9], 2, square(3, 2));
    check(random, [2, 9, 9], [1300, 70], 1, square(1, 2));
    check(random, [3, 30, 30], [1, 1], 83, square(3, 1));
    check(
        random,
        [2, 1, 5000],
        [4, 16],
        2,
        Window { size: [1, 9], stride: [1, 2], padding: [0, 30], dilation: [1, 7] },
    );
}
