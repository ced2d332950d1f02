//! What names and source lines say about an access.

use racewatch_model::report::{Frame, file_name};
use racewatch_symbols::Language;

const KEYWORDS: [&str; 7] = ["if", "while", "for", "switch", "return", "sizeof", "else"];
const STANDARD_PREFIXES: [&str; 2] = ["std::", "__gnu_cxx::"];
/// A C++ program may well have namespaces with these names.
const RUST_PREFIXES: [&str; 3] = ["core::", "alloc::", "hashbrown::"];
const STANDARD_FOLDERS: [&str; 3] = ["/usr/include/", "/usr/lib/", "/rustc/"];

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn is_standard_library(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    let may_be_rust = frame.file.as_ref().is_none_or(|file| file.ends_with(".rs"));
    STANDARD_PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || may_be_rust && RUST_PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || frame.file.as_ref().is_some_and(|file| STANDARD_FOLDERS.iter().any(|folder| file.starts_with(folder)))
}

/// Whether a stack, innermost first, is at work inside one of Rust's channels, whose critical sections are their own affair.
pub fn is_in_channel<'a>(stack: impl Iterator<Item = &'a Frame>) -> bool {
    let mut names = stack.take_while(|frame| is_standard_library(frame)).filter_map(|frame| frame.function.as_deref());
    names.any(|name| name.trim_start_matches('<').starts_with("std::sync::mpmc::"))
}

/// Whether the frame is code of `std` outside its few headers that use atomic built-ins directly.
pub fn is_standard_container(frame: &Frame) -> bool {
    const CONCURRENT: [&str; 9] =
        ["atomic", "barrier", "future", "latch", "mutex", "semaphore", "stop_token", "thread", "concurrence"];
    let header = frame.file.as_deref().map(file_name);
    frame.function.as_ref().is_some_and(|name| name.starts_with("std::"))
        && header.is_some_and(|header| !CONCURRENT.iter().any(|word| header.contains(word)))
}

/// Whether the frames of an instruction, innermost first, are a `shared_ptr`'s own, and not its control block's or its
/// object's.
pub fn is_smart_pointer(frames: &[Frame]) -> bool {
    const CLASSES: [&str; 6] =
        ["shared_ptr<", "shared_count<", "weak_ptr<", "weak_count<", "1::shared_ptr<", "1::weak_ptr<"];
    let mut names = frames.iter().map(|frame| frame.function.as_deref()?.strip_prefix("std::"));
    let name = names.find(|name| !name.is_some_and(|name| name.trim_start_matches("__1::").starts_with("swap<")));
    name.flatten().is_some_and(|name| CLASSES.iter().any(|class| name.trim_start_matches('_').starts_with(class)))
}

/// Whether the frame is an atomic or volatile operation, or the inside of one of Go's locks.
pub fn is_atomic_operation(frame: &Frame, language: Language) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    if language == Language::Go {
        // Without DWARF an inlined call shows only in its file.
        let folder = frame.file.as_deref().and_then(|file| file.rsplit_once('/')).map_or("", |(folder, _)| folder);
        let is_sync = |package: &str| {
            function.starts_with(&format!("{package}."))
                || folder == package
                || folder.ends_with(&format!("/src/{package}"))
        };
        return ["sync", "sync/atomic", "internal/sync"].into_iter().any(is_sync);
    }
    // Template and function arguments can name atomic types in code that is not atomic.
    let name = function.split('(').next().unwrap_or_default();
    let path = name.trim_start_matches('<').split('<').next().unwrap_or_default().to_ascii_lowercase();
    let names_atomics = path.split(|c: char| !c.is_alphanumeric()).any(|word| matches!(word, "atomic" | "volatile"));
    names_atomics && (frame.inlined || is_standard_library(frame))
}

/// Whether `line` names the variable and calls no function or macro that could access it atomically.
pub fn accesses_directly(line: &str, line_before: &str, variable: &str) -> bool {
    let code = line.split("//").next().unwrap_or_default();
    let member = variable.trim_end_matches("[]").rsplit(|c| !is_word(c)).next().unwrap_or_default();
    let called =
        code.match_indices('(').filter_map(|(at, _)| code[..at].trim_end().rsplit(|c| !is_word(c) && c != '>').next());
    let is_cast = code.contains("volatile") || code.to_ascii_lowercase().contains("atomic");
    // The line before may be an OpenMP pragma, or open a call that goes on here.
    let is_continued =
        line_before.contains("atomic") || line_before.matches('(').count() > line_before.matches(')').count();
    !member.is_empty()
        && code.split(|c| !is_word(c)).any(|word| word == member)
        && called.into_iter().all(|name| name.is_empty() || KEYWORDS.contains(&name))
        && !is_cast
        && !is_continued
        && code.matches('(').count() == code.matches(')').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_without_calls_rules_an_atomic_out() {
        let direct = |line| accesses_directly(line, "", "conn.state");
        assert!(direct("c->state = CLOSED; // see close(2)"));
        assert!(direct("if ((c->state & OPEN) != 0) {"));
        for line in [
            "WRITE_ONCE(c->state, 1);",
            "x = load<int>(c->state);",
            "*(volatile int *)&c->state = 1;",
            "*p = 1;",
            "&c->state, 0);",
        ] {
            assert!(!direct(line), "{line}");
        }
        assert!(!accesses_directly("x = c->state;", "#pragma omp atomic read", "conn.state"));
        assert!(!accesses_directly("&c->state,", "store_release(", "conn.state"));
    }

    #[test]
    fn a_namespace_named_core_is_a_library_only_in_rust() {
        let is = |file: &str| {
            is_standard_library(&Frame {
                function: Some("core::swap".into()),
                file: Some(file.into()),
                ..Frame::default()
            })
        };
        assert_eq!(["library/core/src/mem.rs", "src/core.cpp"].map(is), [true, false]);
    }

    #[test]
    fn a_smart_pointer_is_told_from_its_counts_and_its_object() {
        let is = |names: &[&str]| {
            let frame = |name: &&str| Frame { function: Some((*name).into()), ..Frame::default() };
            is_smart_pointer(&names.iter().map(frame).collect::<Vec<_>>())
        };
        let assignment = "std::__shared_ptr<Slide, 2>::operator=(std::__shared_ptr<Slide, 2> const&)";
        assert!(is(&[assignment, "advance"]) && is(&["std::swap<Slide*>", assignment]));
        assert!(is(&["std::__1::shared_ptr<Slide>::reset"]));
        assert!(!is(&["std::_Sp_counted_base<2>::_M_release()", assignment]));
        assert!(!is(&["Slide::~Slide()", assignment]) && !is(&["std::swap<int>", "main"]));
    }

    #[test]
    fn the_programs_code_is_no_part_of_a_channel_that_calls_it() {
        let is = |names: [&str; 2]| {
            is_in_channel(names.map(|it| Frame { function: Some(it.into()), ..Frame::default() }).iter())
        };
        assert!(is(["alloc::vec::Vec<T>::remove", "std::sync::mpmc::waker::Waker::try_select"]));
        assert!(!is(["<shop::Order as Drop>::drop", "std::sync::mpmc::list::Channel<T>::discard_all_messages"]));
    }

    #[test]
    fn atomic_operations_are_told_by_their_own_name() {
        let is = |name: &str, inlined, language| {
            is_atomic_operation(&Frame { function: Some(name.into()), inlined, ..Frame::default() }, language)
        };
        assert!(is("std::__atomic_base<long>::load(std::memory_order) const", true, Language::Cpp));
        assert!(is("core::ptr::read_volatile<u64>", true, Language::Rust));
        assert!(is("sync.(*Mutex).lockSlow", false, Language::Go));
        assert!(!is("std::vector<std::atomic<int>*>::push_back", true, Language::Cpp));
        assert!(!is("update_atomically", true, Language::C));
        assert!(!is("atomic_stats_worker", false, Language::C));
        assert!(!is("main.sync", false, Language::Go));
    }
}
