//! Einstein summation, as a chain of batched matrix products in the order that takes the least work.

use super::elementwise::mul;
use super::matmul::matmul;
use super::prelude::*;
use super::reduce::sum;
use super::view::{diagonal, permuted};
use std::collections::BTreeMap;

/// A letter's code, or for a dim under an ellipsis its place counted back from -1.
type Label = i32;

/// A tensor whose dims have distinct labels.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// `ellipsis_dims` says how many dims an ellipsis stands for, given the number of letters.
fn parse_labels(text: &str, ellipsis_dims: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let letters = |part: &str| -> Result<Vec<Label>> {
        ensure!(
            part.chars().all(|c| c.is_ascii_alphabetic()),
            "subscripts must be letters with at most one '...', got '{text}'"
        );
        Ok(part.bytes().map(Label::from).collect())
    };
    let hidden = after.map_or(0, |after| ellipsis_dims(before.len() + after.len())) as Label;
    Ok([letters(before)?, (-hidden..0).collect(), letters(after.unwrap_or(""))?].concat())
}

fn label_name(label: Label) -> String {
    u8::try_from(label).map_or("...".into(), |letter| char::from(letter).to_string())
}

impl Term {
    /// A repeated label takes a diagonal.
    fn new(mut tensor: Tensor, mut labels: Vec<Label>) -> Result<Term> {
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|b| Some((labels[..b].iter().position(|&l| l == labels[b])?, b)))
        };
        while let Some((a, b)) = repeat(&labels) {
            let (name, shape) = (label_name(labels[a]), tensor.shape());
            ensure!(shape[a] == shape[b], "dims with subscript '{name}' must have one size, got shape {shape:?}");
            tensor = diagonal(&tensor, 0, a as i64, b as i64)?;
            labels.remove(b);
            let label = labels.remove(a);
            labels.push(label);
        }
        Ok(Term { tensor, labels })
    }

    /// Sums over the dims whose labels are not `needed`.
    fn keeping(self, needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let dims: Vec<_> = (0..).zip(&self.labels).filter(|(_, label)| !needed(label)).map(|(dim, _)| dim).collect();
        let tensor = if dims.is_empty() { self.tensor } else { sum(&self.tensor, Some(dims), false)? };
        Ok(Term { tensor, labels: self.labels.into_iter().filter(needed).collect() })
    }

    /// The tensor with one dim for each group of labels.
    fn grouped(&self, groups: &[&[Label]]) -> Result<Tensor> {
        let dim = |label: &Label| self.labels.iter().position(|own| own == label);
        let size = |group: &&[Label]| group.iter().filter_map(dim).map(|dim| self.tensor.shape()[dim]).product();
        let order: Shape = groups.iter().copied().flatten().filter_map(dim).collect();
        reshaped(&permuted(&self.tensor, &order), &groups.iter().map(size).collect::<Shape>())
    }
}

fn contract(a: Term, b: Term, needed: impl Fn(&Label) -> bool, sizes: &BTreeMap<Label, usize>) -> Result<Term> {
    let a = a.keeping(|label| needed(label) || b.labels.contains(label))?;
    let b = b.keeping(|label| needed(label) || a.labels.contains(label))?;
    let (shared, left): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
    let (batch, summed): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed(label));
    let right: Vec<Label> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    // Batch dims stay apart: a product takes them with any strides, where merging them might take a copy.
    let matrices =
        |term: &Term, rows, columns| term.grouped(&batch.chunks(1).chain([rows, columns]).collect::<Vec<_>>());
    let (a, b) = (matrices(&a, &left[..], &summed[..])?, matrices(&b, &summed, &right)?);
    let dtype = a.dtype().promote(b.dtype());
    let (a, b) = (cast(&a, dtype)?, cast(&b, dtype)?);
    let product = if summed.is_empty() { mul(&a, &b)? } else { matmul(&a, &b)? };
    let labels = [batch, left, right].concat();
    Ok(Term { tensor: reshaped(&product, &labels.iter().map(|label| sizes[label]).collect::<Shape>())?, labels })
}

/// The pairs to contract, as positions among the terms. Each result takes the place of the first of its pair.
/// Small problems are searched in full: for each set of terms, the cheapest way to cut it in two.
fn cheapest_order(terms: &[&[Label]], output: &[Label], sizes: &BTreeMap<Label, usize>) -> Vec<(usize, usize)> {
    /// The search takes 3 to this power steps.
    const MOST_SEARCHED: usize = 8;
    /// Storing a value and reading it again takes about as long as this many multiply-adds.
    const MEMORY_COST: f64 = 16.0;
    if !(3..=MOST_SEARCHED).contains(&terms.len()) {
        return (1..terms.len()).map(|next| (0, next)).collect();
    }
    // Sets of terms are bit masks. A set's result keeps the labels that it shares with other terms or the output.
    let holders = |label| (0..terms.len()).filter(|&i| terms[i].contains(label)).map(|i| 1 << i).sum::<usize>();
    let labels: Vec<_> =
        sizes.iter().map(|(label, &size)| (holders(label), output.contains(label), size as f64)).collect();
    let volume = |sets: &[usize]| -> f64 {
        let is_kept =
            |holders: usize, is_output| sets.iter().any(|set| holders & set != 0 && (is_output || holders & !set != 0));
        labels.iter().filter(|label| is_kept(label.0, label.1)).map(|label| label.2).product()
    };
    // For each set, its cost and the second of its two parts. Among equals, left to right wins.
    let mut best = vec![(0.0, 0); 1 << terms.len()];
    for set in (1..best.len()).filter(|set| !set.is_power_of_two()) {
        let (others, stored) = (set & (set - 1), MEMORY_COST * volume(&[set]));
        let parts = std::iter::successors(Some(others), |part| Some((part - 1) & others).filter(|&part| part != 0));
        let cost = |part: usize| best[part].0 + best[set - part].0 + volume(&[part, set - part]) + stored;
        let rank = |&(_, part): &(f64, usize)| (part.count_ones(), part.leading_zeros());
        let cheapest =
            parts.map(|part| (cost(part), part)).min_by(|a, b| a.0.total_cmp(&b.0).then(rank(a).cmp(&rank(b))));
        best[set] = cheapest.expect("a set of several terms can be cut");
    }
    let (mut pairs, mut pending) = (Vec::new(), vec![best.len() - 1]);
    while let Some(set) = pending.pop() {
        let part = best[set].1;
        pairs.push((set.trailing_zeros() as usize, part.trailing_zeros() as usize));
        pending.extend([set - part, part].into_iter().filter(|set| !set.is_power_of_two()));
    }
    pairs.reverse();
    pairs
}

fn einsum(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let text: String = equation.split_whitespace().collect();
    let (inputs, output) = text.split_once("->").map_or((&*text, None), |(inputs, output)| (inputs, Some(output)));
    let count = inputs.split(',').count();
    ensure!(count == operands.len(), "'{equation}' needs {count} operands, got {}", operands.len());
    let dtype = operands.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);

    let (mut terms, mut sizes, mut uses) = (Vec::new(), BTreeMap::new(), BTreeMap::<Label, usize>::new());
    for (subscripts, x) in inputs.split(',').zip(operands) {
        let labels = parse_labels(subscripts, |letters| x.dims().saturating_sub(letters))?;
        ensure!(
            labels.len() == x.dims(),
            "needs a subscript for each dim, got '{subscripts}' for shape {:?}",
            x.shape()
        );
        for (&label, &size) in labels.iter().zip(x.shape()) {
            let known = sizes.entry(label).or_insert(size);
            ensure!(
                size == *known || size == 1 || *known == 1,
                "sizes for subscript '{}' must match or be 1, got {known} and {size}",
                label_name(label)
            );
            *known = if size == 1 { *known } else { size };
            *uses.entry(label).or_default() += 1;
        }
        terms.push(Term::new(cast(x, dtype)?, labels)?);
    }
    let output = match output {
        Some(output) => parse_labels(output, |_| sizes.range(..0).count())?,
        None => uses.iter().filter(|&(&label, &uses)| label < 0 || uses == 1).map(|(&label, _)| label).collect(),
    };
    for (place, label) in output.iter().enumerate() {
        let is_valid = sizes.contains_key(label) && !output[..place].contains(label);
        ensure!(
            is_valid,
            "each output subscript must come once and be in an input, got '{}' in '{equation}'",
            label_name(*label)
        );
    }

    for term in &mut terms {
        term.tensor =
            super::view::expanded(&term.tensor, &term.labels.iter().map(|label| sizes[label]).collect::<Shape>())?;
    }
    let order = cheapest_order(&terms.iter().map(|term| &term.labels[..]).collect::<Vec<_>>(), &output, &sizes);
    let mut terms: BTreeMap<usize, Term> = terms.into_iter().enumerate().collect();
    for (first, second) in order {
        let [a, b] = [first, second].map(|position| terms.remove(&position).expect("each term is used once"));
        let needed = |label: &Label| output.contains(label) || terms.values().any(|term| term.labels.contains(label));
        terms.insert(first, contract(a, b, needed, &sizes)?);
    }
    let result = terms.remove(&0).expect("the result takes the first term's place");
    result.keeping(|label| output.contains(label))?.grouped(&output.chunks(1).collect::<Vec<_>>())
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    einsum(equation, &operands)
];
