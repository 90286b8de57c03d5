//! Joins WGSL texts, since the language has no imports and no conditional compilation.
//!
//! Only what `main` reaches is kept. So a text may mention a type that the adapter lacks, or an array that a launch
//! does not have, in functions that go unused.

use std::collections::HashMap;

const DECLARING: [&str; 5] = ["fn", "struct", "const", "alias", "var"];
const ADDRESS_WORDS: [&str; 6] = ["workgroup", "private", "uniform", "storage", "read", "read_write"];

/// The words of `code`, apart from the names of fields after a dot.
fn words(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
    paths.filter_map(|path| path.split('.').next()).filter(|word| !word.is_empty())
}

/// Each declaration starts a line, and its further lines are indented or start with a closing bracket.
fn declarations(text: &str) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    for line in text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code)) {
        if line.starts_with(|c: char| c.is_ascii_alphabetic() || c == '@') {
            found.push(String::new());
        }
        found.last_mut().into_iter().for_each(|last| last.extend([line, "\n"]));
    }
    found
}

fn name_of(declaration: &str) -> Option<&str> {
    words(declaration).skip_while(|word| !DECLARING.contains(word)).skip(1).find(|word| !ADDRESS_WORDS.contains(word))
}

/// Where two texts declare one name, the earlier counts.
pub fn link(texts: &[&str]) -> String {
    let all: Vec<_> = texts.iter().flat_map(|text| declarations(text)).collect();
    let mut unused: HashMap<_, _> = all.iter().rev().filter_map(|code| Some((name_of(code)?, code))).collect();
    let (mut linked, mut aliases, mut needed) = (String::new(), HashMap::new(), vec!["main"]);
    while let Some(name) = needed.pop() {
        if let Some(code) = unused.remove(name) {
            match code.strip_prefix("alias ").and_then(|alias| alias.split_once('=')) {
                Some((_, meaning)) => _ = aliases.insert(name, meaning.trim().trim_end_matches(';')),
                None => linked.push_str(code),
            }
            needed.extend(words(code));
        }
    }
    without_aliases(&linked, &aliases)
}

/// naga takes an alias for a type of its own, and then defines its helper functions twice in HLSL, which DXC refuses.
fn without_aliases(code: &str, aliases: &HashMap<&str, &str>) -> String {
    let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let mut plain = String::with_capacity(code.len());
    for piece in code.split_inclusive(is_boundary) {
        let word = piece.trim_end_matches(is_boundary);
        match aliases.get(word) {
            Some(meaning) => plain.extend([&without_aliases(meaning, aliases), &piece[word.len()..]]),
            None => plain.push_str(piece),
        }
    }
    plain
}
