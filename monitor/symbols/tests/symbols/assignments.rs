use iced_x86::OpKind;
use racewatch_model::FileAddr;

use crate::fixture::Fixture;

/// For each line of the fixture with this mark, whether its store is taken for a direct assignment.
fn answers(compiler: &str, mark: &str) -> Vec<bool> {
    let fixture = Fixture::build("stores.c", &format!("{compiler} -g stores.c -o program"));
    let symbols = fixture.symbols();
    let marked = fixture.lines().into_iter().filter_map(|(at, line)| Some((at, line.split_once(mark)?.1.to_owned())));
    let is_direct = |(line, variable): (u32, String)| {
        let code = fixture.instructions(symbols.line("stores.c", line));
        let mut stores = code.iter().filter(|it| it.op0_kind() == OpKind::Memory);
        stores.any(|store| symbols.assigns_directly(FileAddr(store.ip()), &variable))
    };
    marked.map(is_direct).collect()
}

#[test]
fn an_assignment_is_told_by_its_columns() {
    for compiler in ["gcc -O2", "g++ -O2", "gcc -O1"] {
        assert_eq!(answers(compiler, "// direct "), [true; 4], "{compiler}");
    }
}

#[test]
fn no_atomic_or_volatile_store_passes_for_one() {
    for compiler in ["gcc -O2", "g++ -O2", "gcc -O0", "g++ -O0", "gcc -O3 -flto", "gcc -O2 -gno-column-info"] {
        assert_eq!(answers(&format!("{compiler} -fopenmp"), "// hidden "), [false; 10], "{compiler}");
    }
    assert_eq!(answers("clang -O2", "// hidden "), [false; 10]);
}
