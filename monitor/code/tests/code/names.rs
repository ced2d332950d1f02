use racewatch_code::calls::{Call, classify};
use racewatch_code::{Image, SymbolKind};
use racewatch_model::FileAddr;

use crate::common::{build, symbol};

fn called<'a>(image: &'a Image, function: &str) -> Vec<&'a str> {
    image.instructions(symbol(image, function).range).iter().filter_map(|each| image.branch_name(each)).collect()
}

#[test]
fn stripping_keeps_function_bounds() {
    for command in ["gcc -O2", "gcc -O2 -static", "clang -O2"] {
        let built = build(command, "sites.c");
        let (image, stripped) = (built.image(), built.stripped());
        let function = symbol(&image, "under_lock").range;
        assert_eq!(stripped.function_at(FileAddr(function.end.0 - 1)), Some(function.clone()), "{command}");
        assert_eq!(stripped.symbol_at(function.start), None, "{command}");
        assert!(stripped.functions().any(|each| each == function), "{command}");
        assert_eq!(stripped.functions().count(), stripped.function_count(), "{command}");
        assert_eq!(stripped.function_by_index(stripped.function_count()), None);
        assert_eq!(stripped.function_at(symbol(&image, "counter").range.start), None);
    }
}

#[test]
fn symbols_give_functions_where_unwind_tables_do_not() {
    let image = build("gcc -O2 -fno-asynchronous-unwind-tables", "sites.c").image();
    let function = symbol(&image, "scale").range;
    assert!(image.functions().any(|each| each == function));
}

#[test]
fn an_address_inside_an_object_names_it() {
    let image = build("gcc -O2 -shared -fPIC", "sites.c").stripped();
    let start = symbol(&image, "buckets").range.start;
    let found = image.symbol_at(FileAddr(start.0 + 511)).unwrap();
    assert_eq!((found.name, found.kind, found.range), ("buckets", SymbolKind::Data, start..FileAddr(start.0 + 512)));
}

#[test]
fn callees_are_named_however_they_are_linked() {
    for command in
        ["gcc -O2", "gcc -O2 -fno-plt", "gcc -O2 -fcf-protection -Wl,-z,ibtplt", "gcc -O2 -static", "clang -O2"]
    {
        let image = build(command, "sites.c").image();
        assert_eq!(called(&image, "under_lock"), ["pthread_mutex_lock", "pthread_mutex_unlock"], "{command}");
        assert_eq!(called(&image, "copy"), ["memcpy"], "{command}");
        assert_eq!(called(&image, "caller"), ["bump", "under_lock", "scale"], "{command}");
    }
}

#[test]
fn rust_calls_through_the_got_are_named_and_classified() {
    let image = build("rustc -O --edition=2024", "calls.rs").image();
    let names = called(&image, "boxed");
    let calls: Vec<Call> = names.iter().filter_map(|name| classify(name)).collect();
    assert_eq!(calls, [Call::Allocate, Call::NoReturn, Call::NoReturn], "{names:?}");
}

#[test]
fn the_instruction_before_an_address_ends_exactly_there() {
    let built = build("gcc -O2", "sites.c");
    let (image, stripped) = (built.image(), built.stripped());
    for instruction in image.instructions(symbol(&image, "under_lock").range) {
        assert_eq!(
            stripped.instruction_before(FileAddr(instruction.next_ip())).map(|each| each.ip()),
            Some(instruction.ip())
        );
        for inside in instruction.ip() + 1..instruction.next_ip() {
            assert_eq!(stripped.instruction_before(FileAddr(inside)), None);
        }
    }
}
