//! Demangling, and matching the names that a user types.

use std::fmt::{self, Write};

use crate::Language;

/// In bytes. A few hundred mangled bytes can expand without practical end.
pub(crate) const MAX_NAME: usize = 2048;

/// The start of a name from a target, without the control characters that would drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(MAX_NAME).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub(crate) fn from_bytes(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]))
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() > MAX_NAME { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

/// The language whose mangling a symbol has.
pub(crate) fn language(symbol: &str) -> Language {
    // Rust's older scheme is valid C++ mangling too, but for the hash that ends it.
    let is_rust = rustc_demangle::try_demangle(symbol).is_ok() && (symbol.starts_with("_R") || symbol.contains("17h"));
    match () {
        () if is_rust => Language::Rust,
        () if symbol.starts_with("_Z") => Language::Cpp,
        () => Language::Unknown,
    }
}

/// The name as the source spells it, with C++ parameters and without Rust's hash.
pub fn demangle(symbol: &str) -> String {
    demangle_with(symbol, cpp_demangle::DemangleOptions::new().no_return_type())
}

fn demangle_with(symbol: &str, options: cpp_demangle::DemangleOptions) -> String {
    let symbol = printable(symbol);
    let mut text = Bounded(String::new());
    let outcome = match language(&symbol) {
        Language::Rust => {
            write!(text, "{:#}", rustc_demangle::demangle(&symbol))
        }
        Language::Cpp => cpp_demangle::Symbol::new(without_clone_suffix(&symbol))
            .map_err(|_| fmt::Error)
            .and_then(|parsed| parsed.structured_demangle(&mut text, &options)),
        _ => text.write_str(without_clone_suffix(&symbol)),
    };
    if outcome.is_err() && text.0.len() <= MAX_NAME {
        return symbol;
    }
    if symbol.starts_with("_R") {
        as_in_source(&mut text.0);
    }
    printable(&text.0)
}

/// Rust's v0 scheme has `<app::Meter>::bill::<u64>` where the source and the older scheme have `app::Meter::bill`.
/// Suppressions and ids rest on the name, and a function's generic arguments can fill a page.
fn as_in_source(name: &mut String) {
    while let Some(at) = name.find("::<") {
        let end = closing_bracket(name, at + 2).map_or(name.len(), |end| end + 1);
        name.replace_range(at..end, "");
    }
    let Some(end) = closing_bracket(name, 0) else { return };
    let path = name[1..].split(['<', '>']).next().unwrap_or_default();
    let ends_with_type = closing_bracket(name, 1 + path.len()).is_none_or(|arguments| arguments + 1 == end);
    if ends_with_type && path.contains("::") && !path.contains([' ', '&', '[', '(']) {
        name.remove(end);
        name.remove(0);
    }
}

/// The `>` that closes a `<` at `open`.
fn closing_bracket(name: &str, open: usize) -> Option<usize> {
    let (bytes, mut depth) = (name.as_bytes(), 1);
    bytes.get(open).filter(|&&byte| byte == b'<')?;
    (open + 1..bytes.len()).find(|&at| {
        depth += i32::from(bytes[at] == b'<') - i32::from(bytes[at] == b'>' && bytes[at - 1] != b'-');
        depth == 0
    })
}

/// Drops what compilers append to the copies and parts that they make of a function.
fn without_clone_suffix(symbol: &str) -> &str {
    const MARKS: [&str; 8] = ["cold", "constprop", "isra", "part", "lto_priv", "llvm", "localalias", "specialized"];
    let is_mark = |piece: &str| MARKS.contains(&piece);
    let is_number = |piece: &str| !piece.is_empty() && piece.bytes().all(|byte| byte.is_ascii_digit());
    match symbol.split_once('.') {
        Some((name, rest)) if !name.is_empty() && rest.split('.').all(|p| is_mark(p) || is_number(p)) => name,
        _ => symbol,
    }
}

/// `Ring<int>::push` becomes `Ring::push`, and `<Meter as Drop>::drop` becomes `Meter::drop`.
pub(crate) fn without_generics(name: &str) -> String {
    let (name, operator) = name.find("operator").map_or((name, ""), |at| name.split_at(at));
    let is_impl = name.starts_with('<');
    let mut plain = String::new();
    let mut depth = 0_usize;
    let mut in_trait = false;
    for (at, c) in name.char_indices() {
        in_trait |= is_impl && depth == 1 && name[at..].starts_with(" as ");
        match c {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => {
                in_trait = is_impl;
                plain.push(c);
            }
            _ if is_impl && depth == 1 && !in_trait => plain.push(c),
            _ => {}
        }
    }
    plain.trim_end_matches("::").to_owned()
        + if operator.is_empty() || !plain.ends_with("::") { "" } else { "::" }
        + operator
}

/// Whether `query` is the qualified name, or its end from a `::` (or the `/` of a Go import path) on.
pub(crate) fn matches(qualified: &str, query: &str) -> bool {
    let ends_with_query = |name: &str| {
        name.strip_suffix(query).is_some_and(|rest| rest.is_empty() || rest.ends_with("::") || rest.ends_with('/'))
    };
    !query.is_empty() && (ends_with_query(qualified) || ends_with_query(&without_generics(qualified)))
}

/// The identifier that every name which matches `query` contains, mangled or not: a cheap first test.
pub(crate) fn key_word(query: &str) -> String {
    let plain = without_generics(query);
    let name = plain.split("operator").next().unwrap_or_default();
    let name = name.split('(').next().filter(|before| !before.ends_with('.')).unwrap_or(name);
    name.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default().to_owned()
}

pub(crate) fn symbol_matches(symbol: &str, query: &str) -> bool {
    let options = cpp_demangle::DemangleOptions::new().no_return_type().no_params();
    matches(&demangle_with(symbol, options), query) || matches(&demangle(symbol), query)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn demangles_each_language() {
        assert_eq!(demangle("_ZN3Foo3barEi.cold"), "Foo::bar(int)");
        assert_eq!(demangle("_ZN3app5Meter4bill17h0123456789abcdefE"), "app::Meter::bill");
        assert_eq!(demangle("conn_close.constprop.0.isra.0"), "conn_close");
        assert_eq!(demangle("main.(*server).count"), "main.(*server).count");
        assert_eq!(demangle("_Znot mangled"), "_Znot mangled");
    }

    #[test]
    fn a_rust_method_has_one_name_under_both_schemes() {
        assert_eq!(demangle("_RNvMCs1234_3appNtB2_5Meter4bill"), "app::Meter::bill");
        let plain = |name: &str| {
            let mut name = name.to_owned();
            as_in_source(&mut name);
            name
        };
        assert_eq!(plain("<app::Ring<fn() -> Vec<u8>>>::push::<u8>"), "app::Ring<fn() -> Vec<u8>>::push");
        assert_eq!(plain("app::serve::<app::a<u8>>::{closure#1}"), "app::serve::{closure#1}");
        assert_eq!(plain("app::serve::<cut short"), "app::serve");
        for kept in
            ["<app::Meter as Drop>::drop", "<app::Ring<u8> as Drop>::drop", "<[app::Meter]>::len", "<a::b<", "<"]
        {
            assert_eq!(plain(kept), kept);
        }
    }

    #[test]
    fn matches_whole_components_only() {
        assert!(matches("net::Ring<std::pair<int, int>>::push", "Ring::push"));
        assert!(matches("<app::Meter<T> as core::ops::Drop>::drop", "Meter::drop"));
        assert!(matches("app::sum::<u64>", "sum"));
        assert!(matches("Ring<int>::operator<", "Ring::operator<"));
        assert!(matches("net/http.(*conn).serve", "http.(*conn).serve"));
        assert!(!matches("net::BigRing::push", "Ring::push"));
        assert!(!matches("push", ""));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_symbol_gives_a_short_printable_name(symbol in "(_Z|_ZN|_R|<)?[NIESP_0-9a-z<>:. é\\x1b]{0,80}") {
            let name = demangle(&symbol);
            prop_assert!(name.chars().count() <= MAX_NAME && !name.contains(char::is_control));
            prop_assert!(name.is_empty() || symbol_matches(&symbol, &name));
        }
    }
}
